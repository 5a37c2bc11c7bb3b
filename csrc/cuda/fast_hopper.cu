// The fast product with Hopper's own instructions. This file is compiled for sm_90a alone.
//
// The two blocks of a cluster take 256 rows and 128 columns each, and fetch a's panels together.
// Two warpgroups multiply 64 rows of a panel at a time, and take turns: one is on the tensor cores
// while the other adds its results to the integer sums. A third warpgroup fetches. With few rows,
// it also rounds b in shared memory, which saves writing b's panels and reading them back.
#include "../gpu/fast/totals.h"
#include "fast/kernels.h"
#include "fast/mma.cuh"
#include "hopper.cuh"

int tune(const char* name, int usual);

namespace exact::cuda {
namespace {

using gpu::Panel, gpu::TileJob, gpu::Work;

constexpr int kCluster = HopperTiles::kBlocks, kMultiplyingWarps = 8, kThreads = 384;
constexpr uint32_t kStagesOfA = 4, kStagesOfB = 3, kStagesOfWork = 4;
constexpr uint32_t kSharedBytes = (kStagesOfA + kStagesOfB) * (Panel::kBytes + 16) +
 kStagesOfWork * (sizeof(Work) + 16) + kSwizzleBytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Rings {
  Ring<kStagesOfA, Panel::kBytes> a;
  Ring<kStagesOfB, Panel::kBytes> b;
  // The multiplying warps have no registers to spare for working out their tiles.
  Ring<kStagesOfWork, sizeof(Work)> work;

  explicit __device__ Rings(uint32_t base)
      : a{base, base + a.kBytes + b.kBytes},
        b{base + a.kBytes, a.barriers + a.kBarrierBytes},
        work{b.barriers + b.kBarrierBytes + work.kBarrierBytes, b.barriers + b.kBarrierBytes} {}

  __device__ Work& current_work() const {
    return *static_cast<Work*>(__cvta_shared_to_generic(work.stage()));
  }
};

__device__ __forceinline__ uint32_t rank() { return blockIdx.x % kCluster; }

// For the fetching threads. The first hands each tile on, and at the end one without rows.
template <class Visitor>
__device__ __forceinline__ void each_tile(const TileJob& tiles, Rings& rings, Visitor visit) {
  for (uint32_t tile = blockIdx.x / kCluster;; tile += gridDim.x / kCluster) {
    Work work{};
    if (tile < tiles.tiles()) {
      work = tiles.work<HopperTiles::kRows, HopperTiles::kColumns, kCluster>(tile, rank());
      if (work.product.rows <= 0) continue;
    }
    if (threadIdx.x % 128 == 0) {
      rings.work.wait_until_emptied();
      rings.current_work() = work;
      arrive(rings.work.filled());
      rings.work.advance();
    }
    visit(work);
    if (work.product.rows == 0) return;
  }
}

__device__ __forceinline__ void fetch_a(Rings& rings, const char* panel) {
  constexpr uint32_t kShare = Panel::kBytes / kCluster;
  rings.a.wait_until_emptied();
  expect_bytes(rings.a.filled(), Panel::kBytes);
  copy_into_both(rings.a.stage() + rank() * kShare, panel + rank() * kShare, kShare,
                 rings.a.filled());
  rings.a.advance();
}

// For one thread.
__device__ __forceinline__ void fetch_panels(const TileJob& tiles, Rings& rings) {
  const FastJob& job = tiles.job;
  each_tile(tiles, rings, [&](const Work& work) {
    // A block without columns multiplies its neighbour's, so that the two stay in step.
    const char* b = job.panel(1, work.first_panel[1] - (work.product.columns <= 0) * job.pitch());
    const char* a = job.panel(0, work.first_panel[0]);
    const int64_t to_lower = work.product.rows > Panel::kLines ? job.pitch() * Panel::kBytes : 0;
    for (int left = work.segments; left > 0; --left, a += Panel::kBytes, b += Panel::kBytes) {
      rings.b.wait_until_emptied();
      expect_bytes(rings.b.filled(), Panel::kBytes);
      copy_in(rings.b.stage(), b, Panel::kBytes, rings.b.filled());
      rings.b.advance();
      fetch_a(rings, a);
      if (to_lower != 0) fetch_a(rings, a + to_lower);
    }
  });
}

// A warp fetches 32 lines of a segment, and then rounds the segment before, a line to a thread.
class RoundingFetcher {
 public:
  __device__ RoundingFetcher(const FastJob& job, Rings& rings, int debug)
      : debug(debug), job_(job), rings_(rings), fetched_(rings.b) {}

  __device__ __forceinline__ void fetch_tile(const Work& work) {
    if (work.segments == 0) {
      end_group_of_copies();
      finish_last_step();
      last_ = {};
      return;
    }
    const uint32_t line = Panel::place_of_column(place());
    const int columns = work.product.columns;
    const bool is_there = int(line) < columns;
    const int largest = is_there ? work.largest[1][line] : 0;
    const int16_t* quanta = job_.factors[1].quanta + work.first_panel[1] * Panel::kLines + line;
    const char* a = job_.panel(0, work.first_panel[0]);
    const int segments = work.segments;
    const bool has_lower = work.product.rows > Panel::kLines;
    const uint32_t first_line = place() / 32 * 32 + lane() / 16, chunk = lane() % 16;
    const char* b = work.product.b.at(first_line, 8 * chunk);
    const int terms = lesser(work.product.terms, INT32_MAX) - 8 * chunk;
    // The sums have no order. Lines are often a power of two apart, so clusters that all started
    // on their first segment would crowd the same memory channels.
    int segment = debug & 1 ? 0 : blockIdx.x / kCluster * 5 % segments;
    for (int left = segments; left > 0; --left, segment = segment + 1 == segments ? 0 : segment + 1) {
      const Step step{a + int64_t(segment) * Panel::kBytes, has_lower, is_there ? quanta[segment * Panel::kLines] : 0, largest};
      fetched_.wait_until_emptied();
      const char* from = b + int64_t(segment) * 2 * fast::kSegment;
#pragma unroll
      for (uint32_t i = 0; i < 32; i += 2, from += 4 * job_.first.b.line_stride) {
        const uint32_t own = first_line + Panel::place_of_column(i);
        copy_chunk(fetched_.stage() + Panel::offset(own, chunk), from,
                   terms > segment * fast::kSegment && int(first_line + i) < columns);
      }
      end_group_of_copies();
      fetched_.advance();
      finish_last_step();
      last_ = step;
    }
  }

 private:
  __device__ __forceinline__ void finish_last_step() {
    if (!last_.a) return;
    if (place() == 0) {
      fetch_a(rings_, last_.a);
      if (last_.has_lower) fetch_a(rings_, last_.a + job_.pitch() * Panel::kBytes);
    }
    wait_for_copies<1>();
    __syncwarp();
    const fast::Rounder rounder(last_.quantum, last_.largest);
    char* panel = static_cast<char*>(__cvta_shared_to_generic(rings_.b.stage()));
#pragma unroll
    for (uint32_t first = 0; !(debug & 2) && first < Panel::kChunks; first += 4) {
      Panel::Chunk chunks[4];
      const auto at = [&](int i) {
        return reinterpret_cast<Panel::Chunk*>(panel + Panel::offset(place(), first + i));
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) chunks[i] = *at(i);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (uint32_t& word : chunks[i].words) word = rounder.both(word);
        *at(i) = chunks[i];
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (lane() == 0) arrive_in_block(rings_.b.filled(), rank());
    rings_.b.advance();
  }

  struct Step {
    const char* a;
    bool has_lower;
    int quantum, largest;
  };

  static __device__ uint32_t place() { return threadIdx.x % 128; }
  static __device__ uint32_t lane() { return threadIdx.x % 32; }

  int debug;
  const FastJob& job_;
  Rings& rings_;
  Ring<kStagesOfB, Panel::kBytes> fetched_;  // one ahead of rings_.b
  Step last_{};
};

#define EXACT_4(i) "+f"(p[i]), "+f"(p[i + 1]), "+f"(p[i + 2]), "+f"(p[i + 3])
#define EXACT_16(i) EXACT_4(i), EXACT_4(i + 4), EXACT_4(i + 8), EXACT_4(i + 12)
#define EXACT_64 EXACT_16(0), EXACT_16(16), EXACT_16(32), EXACT_16(48)

// Starts on a segment of 64 rows by 128 columns.
__device__ __forceinline__ void start_segment(float (&p)[64], uint32_t a, uint32_t b) {
  asm volatile("wgmma.fence.sync.aligned;" : EXACT_64 : : "memory");
#pragma unroll
  for (uint32_t chunk = 0; chunk < Panel::kChunks; chunk += 2) {
    const uint32_t offset = Panel::offset(0, chunk) >> 4;
    asm volatile(
        "{ .reg .pred adds; setp.ne.u32 adds, %66, 0; "
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
        "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
        "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, %64, %65, adds, 1, 1, 0, 0; }"
        : EXACT_64
        : "l"(descriptor(a) + offset), "l"(descriptor(b) + offset), "r"(chunk));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <bool TURNS>
__device__ __forceinline__ void multiply_tiles(const TileJob& tiles, Rings& rings, uint32_t warp) {
  const uint32_t group = warp / 4, lane = threadIdx.x % 32;
  using Own = gpu::Totals<4, 4>;
  Own::Carries carries;
  if (TURNS && group == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
  for (;; rings.work.advance()) {
    rings.work.wait_until_filled();
    const Work& work = rings.current_work();
    if (__shfl_sync(~0u, work.product.rows == 0, 0)) return;
    const bool has_lower = __shfl_sync(~0u, work.product.rows > Panel::kLines, 0);
    Own totals;
    float p[64] = {};
    totals.add_up(__shfl_sync(~0u, work.segments, 0), carries, [&](int first, int end) {
#pragma unroll 1
      for (int left = end - first; left > 0; --left) {
        rings.b.wait_until_filled();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (half == 1 && !has_lower) break;
          rings.a.wait_until_filled();
          if (TURNS) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
          start_segment(p, rings.a.stage() + group * 64 * 128, rings.b.stage());
          if (TURNS) asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
          asm volatile("wgmma.wait_group.sync.aligned 0;" : EXACT_64 : : "memory");
          if (lane < kCluster) arrive_in_block(rings.a.emptied(), lane);
          if (lane == 0 && (half == 1 || !has_lower)) arrive(rings.b.emptied());
          rings.a.advance();
#pragma unroll
          for (int i = 0; i < 64; ++i)
            totals.sums[2 * half + i / 2 % 2][i / 4 * 2 + i % 2] += fast::on_grid(p[i]);
        }
        rings.b.advance();
      }
    });
    const auto row_of = [&](int i) { return int(i / 2 * 128 + warp * 16 + i % 2 * 8 + lane / 4); };
    if (!(tiles.debug & 4)) totals.store(tiles.job, work, carries, row_of, lane % 4 * 8);
    __syncwarp();
    if (lane == 0) arrive(rings.work.emptied());
  }
}

template <bool RoundsB, bool TURNS>
__global__ __cluster_dims__(kCluster, 1, 1)
    __launch_bounds__(kThreads, 1) void run_tiles(const __grid_constant__ TileJob tiles) {
  Rings rings(aligned_shared_memory());
  rings.a.make_barriers(1, kCluster * kMultiplyingWarps);
  rings.b.make_barriers(RoundsB ? 4 : 1, kMultiplyingWarps);
  rings.work.make_barriers(1, kMultiplyingWarps);
  sync_cluster();
  wait_for_earlier_kernels();

  const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so the compiler knows it uniform
  if (warp < kMultiplyingWarps) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RoundsB ? 216 : 232));
    multiply_tiles<TURNS>(tiles, rings, warp);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(RoundsB ? 72 : 40));
    if constexpr (RoundsB) {
      RoundingFetcher fetcher(tiles.job, rings, tiles.debug);
      each_tile(tiles, rings, [&](const Work& work) { fetcher.fetch_tile(work); });
    } else if (threadIdx.x % 128 == 0) {
      fetch_panels(tiles, rings);
    }
  }
  // The other block still arrives at this one's barriers.
  sync_cluster();
}

#else

// The host needs only its name.
template <bool RoundsB, bool TURNS>
__global__ void run_tiles(const __grid_constant__ TileJob) {}

#endif

}  // namespace

void HopperTiles::multiply(const FastJob& job, DeviceStream stream) {
  static void* const kernels[] = {find_kernel(reinterpret_cast<const void*>(run_tiles<false,true>)),
                                  find_kernel(reinterpret_cast<const void*>(run_tiles<true,true>)),find_kernel((const void*)run_tiles<false,false>),find_kernel((const void*)run_tiles<true,false>)};
  TileJob tiles(job, kRows, kColumns);
  tiles.debug = tune("D", 0);
  const uint32_t clusters = lesser(tiles.tiles(), card_of(stream.device).processors / kCluster);
  launch(kernels[(job.factors[1].quanta != nullptr) + 2 * tune("FREE", 0)], &tiles,
         {clusters * kCluster, kThreads, kSharedBytes}, stream);
}

}  // namespace exact::cuda
