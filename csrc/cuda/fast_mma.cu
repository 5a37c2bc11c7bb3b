// The fast product with mma.sync, for every card from Ampere on.
//
// Eight warps take 64 rows by 32 columns each. A stage is half a segment, so that three fit in a
// GeForce's shared memory.
#include "../gpu/fast/totals.h"
#include "block.cuh"
#include "fast/kernels.h"
#include "fast/mma.cuh"

namespace exact::cuda {
namespace {

using gpu::Panel, gpu::TileJob, gpu::Work;

constexpr uint32_t kStages = 3, kHalfBytes = Panel::kBytes / 2, kStageBytes = 2 * kHalfBytes;

// A warp's share of 16 terms.
struct Fragments {
  uint32_t a[4][4], b[2][4];

  // The addresses are this thread's for the stage's first terms.
  __device__ __forceinline__ void load(uint32_t of_a, uint32_t of_b, uint32_t step) {
#pragma unroll
    for (int i = 0; i < 4; ++i) load_matrices(a[i], (of_a ^ step * 32) + i * 16 * 128);
#pragma unroll
    for (int j = 0; j < 2; ++j) load_matrices(b[j], (of_b ^ step * 32) + j * 16 * 128);
  }

  __device__ __forceinline__ void multiply(float (&p)[4][4][4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        multiply_add(p[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
    }
  }

  static __device__ __forceinline__ void load_matrices(uint32_t (&to)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  }
};

struct Tiles {
  using Job = TileJob;
  static constexpr int kMostThreads = 256, kLeastBlocks = 1;

  static __device__ __forceinline__ void run(const TileJob& tiles, const Block& block) {
    const Work work = tiles.work<MmaTiles::kRows, MmaTiles::kColumns>(block.index());
    if (work.product.rows <= 0) return;
    // There are no registers to keep it in.
    Work& kept = *reinterpret_cast<Work*>(block.shared());
    if (threadIdx.x == 0) kept = work;
    const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const uint32_t row = warp / 4 * 64, column = warp % 4 * 32;
    const uint32_t base = (uint32_t(__cvta_generic_to_shared(&kept + 1)) + 127) & ~127u;
    const uint32_t of_a = base + Panel::offset(row + lane % 16, lane / 16);
    const uint32_t of_b =
        base + kHalfBytes + Panel::offset(column + lane / 16 * 8 + lane % 8, lane / 8 % 2);

    const char* from[] = {tiles.job.panel(0, work.first_panel[0]) + threadIdx.x * 16,
                          tiles.job.panel(1, work.first_panel[1]) + threadIdx.x * 16};
    int unfetched = 2 * work.segments;
    uint32_t read = 0, written = 0;
    const auto advance = [](uint32_t& stage) {
      stage = stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
    };
    // A quarter of a stage, so that the copies are spread among the products.
    const auto fetch = [&](uint32_t quarter) {
      const uint32_t offset = quarter * kHalfBytes / 4, to = base + written + threadIdx.x * 16;
      if (unfetched > 0) {
        copy_chunk(to + offset, from[0] + offset);
        copy_chunk(to + kHalfBytes + offset, from[1] + offset);
      }
      if (quarter != 3) return;
      end_group_of_copies();
      advance(written), --unfetched, from[0] += kHalfBytes, from[1] += kHalfBytes;
    };
#pragma unroll
    for (uint32_t i = 0; i < 4 * kStages - 3; ++i) fetch(i % 4);
    wait_for_copies<kStages - 2>();
    block.sync();
    Fragments fragments[2];
    fragments[0].load(of_a, of_b, 0);

    using Own = gpu::Totals<8, 1>;
    Own totals;
    Own::Carries carries;
    totals.add_up(work.segments, carries, [&](int first, int end) {
#pragma unroll 1
      for (int left = end - first; left > 0; --left) {
        float p[4][4][4] = {};
#pragma unroll
        for (uint32_t step = 1; step <= 8; ++step) {
          if (step % 4 == 0) {
            wait_for_copies<kStages - 2>();
            block.sync();
            advance(read);
          }
          fragments[step % 2].load(of_a + read, of_b + read, step % 4);
          fetch(step % 4);
          fragments[1 - step % 2].multiply(p);
        }
#pragma unroll
        for (int k = 0; k < 64; ++k) {
          const int i = k / 16, j = k / 4 % 4;
          totals.sums[2 * i + k / 2 % 2][2 * j + k % 2] += fast::on_grid(p[i][j][k % 4]);
        }
      }
    });
    const auto row_of = [&](int i) { return int(row + 8 * i + lane / 4); };
    totals.store(tiles.job, kept, carries, row_of, column + lane % 4 * 8);
  }
};

}  // namespace

void MmaTiles::multiply(const FastJob& job, DeviceStream stream) {
  const TileJob tiles(job, kRows, kColumns);
  LaunchBlocks{stream}.run<Tiles>(tiles, tiles.tiles(), Tiles::kMostThreads,
                                  kStages * kStageBytes + sizeof(Work) + 128);
}

}  // namespace exact::cuda
