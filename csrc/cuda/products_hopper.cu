// The int8 products with Hopper's own instructions. This file is compiled for sm_90a alone.
//
// Two blocks of a cluster take a tile of 256 by 256 results at a time, 128 rows each. In a block,
// one thread copies squares of residues into a ring of stages, and two warpgroups multiply them.
// Each block fetches half of b for both.
#include "hopper.cuh"
#include "products/residues.cuh"

namespace exact::cuda {
namespace {

constexpr int kStages = 4, kCluster = 2, kMultiplyingWarps = 8;
constexpr int kThreads = 32 * (kMultiplyingWarps + 1);
constexpr uint32_t kStageBytes = 3 * Planes::kSquareBytes;
constexpr uint32_t kSharedBytes = kStages * (kStageBytes + 2 * sizeof(uint64_t)) + kSwizzleBytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using Stages = Ring<kStages, kStageBytes>;

__device__ __forceinline__ void fill_stage(const Stages& ring, const uint8_t* a, const uint8_t* b,
                                           uint32_t rank) {
  ring.wait_until_emptied();
  expect_bytes(ring.filled(), kStageBytes);
  copy_in(ring.stage(), a, Planes::kSquareBytes, ring.filled());
  copy_into_both(ring.stage() + (1 + rank) * Planes::kSquareBytes, b, Planes::kSquareBytes,
                 ring.filled());
}

#define EXACT_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define EXACT_16(i) EXACT_4(i), EXACT_4(i + 4), EXACT_4(i + 8), EXACT_4(i + 12)
#define EXACT_64(i) EXACT_16(i), EXACT_16(i + 16), EXACT_16(i + 32), EXACT_16(i + 48)

// Starts on 32 terms of 64 rows by 256 columns.
__device__ __forceinline__ void multiply(uint32_t (&sums)[128], uint32_t a, uint32_t b, bool adds) {
  asm volatile(
      "{ .reg .pred adds; setp.ne.u32 adds, %130, 0; "
      "wgmma.mma_async.sync.aligned.m64n256k32.s32.u8.u8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
      "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "
      "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "
      "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
      "%128, %129, adds; }"
      : EXACT_64(0), EXACT_64(64)
      : "l"(descriptor(a)), "l"(descriptor(b)), "r"(uint32_t(adds)));
}

// With `is_staggered`, the second warpgroup lets the first finish ahead, so that each multiplies
// while the other stores. It waits as early as the ring allows.
__device__ __forceinline__ void multiply_tile(Stages& ring, uint32_t squares, bool is_staggered,
                                              uint32_t warp, uint32_t (&sums)[128]) {
  const uint32_t lane = threadIdx.x % 32, rows = threadIdx.x / 128 * 64 * Planes::kSide;
  const uint32_t waits_at = is_staggered && warp >= 4 ? squares - (kStages - 1) : squares;
  uint32_t last = 0;  // the barrier of the stage before
  for (uint32_t square = 0; square < squares; ++square, ring.advance()) {
    if (square == waits_at) asm volatile("bar.sync 1, 256;" ::: "memory");
    ring.wait_until_filled();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int term = 0; term < Planes::kSide; term += 32) {
      multiply(sums, ring.stage() + rows + term, ring.stage() + Planes::kSquareBytes + term,
               square + term != 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (square != 0 && lane < kCluster) arrive_in_block(last, lane);
    last = ring.emptied();
    __syncwarp();
  }
  if (is_staggered && warp < 4) asm volatile("bar.arrive 1, 256;" ::: "memory");
  asm volatile("wgmma.wait_group.sync.aligned 0;" : EXACT_64(0), EXACT_64(64) : : "memory");
  if (lane < kCluster) arrive_in_block(last, lane);
}

struct Tile {
  uint32_t index, modulus, down, across;  // a's square, and the first of b's two
  bool is_shared, is_idle;
};

// Calls visit(tile) for each of this block's. If the last round has at least two clusters for each
// tile, those share it and take one warpgroup's rows each. The other warpgroup is idle.
template <class Visitor>
__device__ __forceinline__ void each_tile(const ResidueJob& job, uint32_t warp, Visitor visit) {
  const uint32_t down = job.factors[0].squares_down / 2, across = job.factors[1].squares_down / 2;
  const uint32_t count = *job.count, tiles = job.batch * count * down * across,
                 clusters = gridDim.x / kCluster;
  const uint32_t shared = tiles % clusters * 2 <= clusters ? tiles % clusters : 0;
  for (uint32_t turn = blockIdx.x / kCluster; turn < tiles + shared; turn += clusters) {
    const uint32_t tile = turn < tiles ? turn : turn - shared;
    const bool is_shared = tile >= tiles - shared;
    const uint32_t plane = tile / down / across;
    visit(Tile{plane / count, plane % count, tile % down * 2 + blockIdx.x % kCluster,
               tile / down % across * 2, is_shared, is_shared && (turn < tiles) == (warp < 4)});
  }
}

__device__ __forceinline__ void pass_over_tile(Stages& ring, uint32_t squares) {
  for (uint32_t square = 0; square < squares; ++square, ring.advance()) {
    ring.wait_until_filled();
    __syncwarp();
    if (threadIdx.x % 32 < kCluster) arrive_in_block(ring.emptied(), threadIdx.x % 32);
  }
}

__global__ __cluster_dims__(kCluster, 1, 1)
    __launch_bounds__(kThreads, 1) void multiply_tiles(const __grid_constant__ ResidueJob job) {
  Stages ring{aligned_shared_memory(), aligned_shared_memory() + Stages::kBytes};
  ring.make_barriers(1, kCluster * kMultiplyingWarps);
  sync_cluster();
  wait_for_earlier_kernels();

  const uint32_t squares = job.factors[0].squares_along, rank = blockIdx.x % kCluster;
  const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so the compiler knows it uniform
  if (warp < kMultiplyingWarps) {
    uint32_t sums[128] = {};
    each_tile(job, warp, [&](Tile tile) EXACT_LAMBDA {
      if (tile.is_idle) return pass_over_tile(ring, squares);
#pragma unroll 1
      for (int i = 0; i < 4 && job.adds; ++i)
        job.prefetch(tile.index, tile.modulus, tile.down * Planes::kSide + 16 * warp,
                     tile.across * Planes::kSide + 64 * i);
      // With fewer squares, the first warpgroup could reach the next tile's barrier too soon.
      multiply_tile(ring, squares, !tile.is_shared && squares >= kStages, warp, sums);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        job.store(tile.index, tile.modulus, tile.down * Planes::kSide + 16 * warp,
                  tile.across * Planes::kSide + 64 * i, sums + 32 * i);
      }
    });
  } else if (threadIdx.x % 32 == 0) {
    each_tile(job, warp, [&](Tile tile) EXACT_LAMBDA {
      const uint8_t* a =
          job.factors[0].first_square(tile.index * job.room + tile.modulus, tile.down);
      const uint8_t* b =
          job.factors[1].first_square(tile.index * job.room + tile.modulus, tile.across + rank);
      for (uint32_t square = 0; square < squares; ++square, ring.advance())
        fill_stage(ring, a + square * Planes::kSquareBytes, b + square * Planes::kSquareBytes,
                   rank);
    });
  }
  // The other block still arrives at this one's barriers.
  sync_cluster();
}

#else

// The host needs only its name.
__global__ void multiply_tiles(const __grid_constant__ ResidueJob) {}

#endif

}  // namespace

void multiply_residues_on_hopper(const ResidueJob& job, DeviceStream stream) {
  static void* const kernel = find_kernel(reinterpret_cast<const void*>(multiply_tiles));
  const uint32_t tiles =
      job.batch * job.room * job.factors[0].squares_down * job.factors[1].squares_down / 4;
  const uint32_t clusters =
      std::min<uint32_t>(2 * tiles, card_of(stream.device).processors / kCluster);
  launch(kernel, &job, {clusters * kCluster, kThreads, kSharedBytes}, stream);
}

}  // namespace exact::cuda
