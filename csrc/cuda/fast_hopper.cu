// The fast product with Hopper's own instructions. This file is compiled for sm_90a alone.
//
// The two blocks of a cluster take 256 rows and 128 columns each, and fetch a's panels together.
// Two warpgroups multiply 64 rows of a panel at a time, and take turns: one is on the tensor cores
// while the other adds its results to the integer sums. A third warpgroup fetches. With few rows,
// it also rounds b in shared memory, which saves writing b's panels and reading them back.
#include "../gpu/fast/totals.h"
#include "fast/kernels.h"
#include "hopper.cuh"
#include "tensor_map.h"

namespace exact::cuda {
namespace {

using gpu::Panel, gpu::TileJob, gpu::Work;

constexpr int kCluster = HopperTiles::kBlocks, kMultiplyingWarps = 8, kThreads = 384;
constexpr uint32_t kStagesOfA = 4, kStagesOfB = 3, kStagesOfWork = 4;
constexpr uint32_t kSharedBytes = (kStagesOfA + kStagesOfB) * (Panel::kBytes + 16) +
                                  kStagesOfWork * (sizeof(Work) + 16) + kStagesOfB * 16 +
                                  kSwizzleBytes;

struct HopperJob {
  TensorMap b;  // if the kernel rounds it
  TileJob tiles;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Rings {
  Ring<kStagesOfA, Panel::kBytes> a;
  Ring<kStagesOfB, Panel::kBytes> b;
  Ring<kStagesOfB, Panel::kBytes> unrounded_b;  // the same buffers, with barriers of its own
  // The multiplying warps have no registers to spare for working out their tiles.
  Ring<kStagesOfWork, sizeof(Work)> work;

  explicit __device__ Rings(uint32_t base)
      : a{base, base + a.kBytes + b.kBytes},
        b{base + a.kBytes, a.barriers + a.kBarrierBytes},
        unrounded_b{b.buffers, b.barriers + b.kBarrierBytes},
        work{b.barriers + 2 * b.kBarrierBytes + work.kBarrierBytes,
             b.barriers + 2 * b.kBarrierBytes} {}

  __device__ Work& current_work() const {
    return *static_cast<Work*>(__cvta_shared_to_generic(work.stage()));
  }
};

__device__ __forceinline__ uint32_t rank() { return blockIdx.x % kCluster; }

// For the fetching threads. The first hands each tile on, and at the end one without rows.
template <class Visitor>
__device__ __forceinline__ void each_tile(const TileJob& tiles, Rings& rings, Visitor visit) {
  const uint32_t listed = tiles.places ? tiles.places[tiles.down].index : 0;
  const uint32_t count = tiles.places ? listed * tiles.across : tiles.tiles();
  for (uint32_t tile = blockIdx.x / kCluster;; tile += gridDim.x / kCluster) {
    Work work{};
    if (tile < count)
      work = tiles.work<HopperTiles::kRows, HopperTiles::kColumns, kCluster>(tile, rank(), listed);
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

// One thread asks for a segment of b. Then all round the segment before, a line each, and put the
// lines in a panel's order.
class RoundingFetcher {
 public:
  __device__ RoundingFetcher(const HopperJob& own, Rings& rings)
      : job_(own.tiles.job), map_(own.b), rings_(rings), asked_(rings.b) {}

  __device__ __forceinline__ void fetch_tile(const Work& work) {
    const bool is_there = int(line()) < work.product.columns && work.segments != 0;
    const int16_t* quanta = job_.factors[1].quanta + work.first_panel[1] * Panel::kLines + line();
    Step step{job_.panel(0, work.first_panel[0]), work.product.rows > Panel::kLines, 0,
              is_there ? work.largest[1][line()] : 0};
    const int end = work.first_segment + work.segments, matrix = job_.shares(1) ? 0 : work.index;
    if (work.segments == 0) finish_last_step(), last_ = {};
    for (int segment = work.first_segment; segment < end; ++segment) {
      if (is_there) step.quantum = *quanta;
      if (is_first()) ask_for_b(segment, work.first_column, matrix);
      finish_last_step();
      last_ = step;
      step.a += Panel::kBytes, quanta += Panel::kLines;
    }
  }

 private:
  struct Step {
    const char* a;
    bool has_lower;
    int quantum, largest;
  };

  static __device__ bool is_first() { return threadIdx.x % 128 == 0; }
  // Eight adjacent threads then meet in no bank, neither at their lines nor at those's places.
  static __device__ uint32_t line() { return threadIdx.x % 128 ^ (threadIdx.x & 6) << 2; }

  __device__ __forceinline__ void ask_for_b(int segment, int column, int matrix) {
    const uint32_t barrier = asked_.filled() + asked_.kBarrierBytes;  // that of unrounded_b
    asked_.wait_until_emptied();
    expect_bytes(barrier, Panel::kBytes);
    for (int half = 0; half < 2; ++half) {
      copy_tile(asked_.stage() + half * Panel::kBytes / 2, &map_,
                segment * fast::kSegment + half * 64, column, matrix, barrier);
    }
    asked_.advance();
  }

  __device__ __forceinline__ void finish_last_step() {
    if (!last_.a) return;
    if (is_first()) {
      fetch_a(rings_, last_.a);
      if (last_.has_lower) fetch_a(rings_, last_.a + job_.pitch() * Panel::kBytes);
    }
    __syncwarp();
    const fast::Rounder rounder(last_.quantum, last_.largest);
    char* panel = static_cast<char*>(__cvta_shared_to_generic(rings_.b.stage()));
    rings_.unrounded_b.wait_until_filled();
#pragma unroll 1
    for (int half = 0; half < 2; ++half, panel += Panel::kBytes / 2) {
      const auto at = [&](uint32_t place, int chunk) {
        return reinterpret_cast<Panel::Chunk*>(panel + Panel::offset(place, chunk));
      };
      const uint32_t from = gpu::opaque(line()), to = Panel::place_of_column(from);
      Panel::Chunk chunks[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) chunks[i] = *at(from, i);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (uint32_t& word : chunks[i].words) word = rounder.both(word);
        *at(to, i) = chunks[i];
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive(rings_.b.filled());
    rings_.b.advance(), rings_.unrounded_b.advance();
  }

  const FastJob& job_;
  const TensorMap& map_;
  Rings& rings_;
  Ring<kStagesOfB, Panel::kBytes> asked_;  // one ahead of rings_.b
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

__device__ __forceinline__ void multiply_tiles(const TileJob& tiles, Rings& rings, uint32_t warp) {
  const uint32_t group = warp / 4, lane = threadIdx.x % 32;
  using Own = gpu::Totals<4, 4>;
  Own::Carries carries;
  if (group == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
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
          asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
          start_segment(p, rings.a.stage() + group * 64 * 128, rings.b.stage());
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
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
    totals.store(tiles.job, work, carries, row_of, lane % 4 * 8);
    __syncwarp();
    if (lane == 0) arrive(rings.work.emptied());
  }
}

template <bool RoundsB>
__global__ __cluster_dims__(kCluster, 1, 1)
    __launch_bounds__(kThreads, 1) void run_tiles(const __grid_constant__ HopperJob own) {
  const TileJob& tiles = own.tiles;
  Rings rings(aligned_shared_memory());
  rings.a.make_barriers(1, kCluster * kMultiplyingWarps);
  rings.b.make_barriers(RoundsB ? 4 : 1, kMultiplyingWarps);
  rings.unrounded_b.make_barriers(1, 1);
  rings.work.make_barriers(1, kMultiplyingWarps);
  sync_cluster();
  wait_for_earlier_kernels();

  const uint32_t warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so the compiler knows it uniform
  if (warp < kMultiplyingWarps) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(RoundsB ? 216 : 232));
    multiply_tiles(tiles, rings, warp);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(RoundsB ? 72 : 40));
    if constexpr (RoundsB) {
      RoundingFetcher fetcher(own, rings);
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
template <bool RoundsB>
__global__ void run_tiles(const __grid_constant__ HopperJob) {}

#endif

// Clusters take tiles in turn, and empty ones would leave some with far less to do.
__global__ __launch_bounds__(1024) void list_slots(const __grid_constant__ TileJob tiles) {
  extern __shared__ uint4 memory[];
  uint32_t* const of_warp = reinterpret_cast<uint32_t*>(memory);
  wait_for_earlier_kernels();
  const FastJob& job = tiles.job;
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint32_t listed = 0;
  for (uint32_t first = 0; first < tiles.down; first += 1024) {
    const uint32_t slot = first + threadIdx.x;
    const FastJob::Place place = job.place_of(slot, 0, HopperTiles::kRows);
    const bool has_rows = slot < tiles.down && place.line < job.piece(place.index).product.rows;
    const uint32_t found = __ballot_sync(~0u, has_rows);
    if (lane == 0) of_warp[warp] = __popc(found);
    __syncthreads();
    const uint32_t earlier = __reduce_add_sync(~0u, lane < warp ? of_warp[lane] : 0);
    if (has_rows) tiles.places[listed + earlier + __popc(found & ((1u << lane) - 1))] = place;
    listed += __syncthreads_count(has_rows);
  }
  if (threadIdx.x == 0) tiles.places[tiles.down].index = listed;
}

}  // namespace

void HopperTiles::multiply(const FastJob& job, const FastPlan& plan, DeviceStream stream) {
  static void* const kernels[] = {find_kernel(reinterpret_cast<const void*>(run_tiles<false>)),
                                  find_kernel(reinterpret_cast<const void*>(run_tiles<true>)),
                                  find_kernel(reinterpret_cast<const void*>(list_slots))};
  HopperJob own{{}, {job, kRows, kColumns}};
  TileJob& tiles = own.tiles;
  if (job.groups.cut_rows()) {
    tiles.places =
        reinterpret_cast<FastJob::Place*>(plan.scratch((tiles.down + 1) * sizeof(FastJob::Place)));
    launch(kernels[2], &tiles, {1, 1024, 128}, stream);
  }
  const bool rounds_b = job.factors[1].quanta;
  if (const Product& all = job.first; rounds_b) {
    own.b = map_tiles(all.b.data, all.terms, all.columns, job.shares(1) ? 1 : job.loop.size,
                      2 * all.b.line_stride, 2 * (job.shares(1) ? all.b.line_stride : job.loop.b));
  }
  const uint32_t clusters = lesser(tiles.tiles(), card_of(stream.device).processors / kCluster);
  launch(kernels[rounds_b], &own, {clusters * kCluster, kThreads, kSharedBytes}, stream);
}

}  // namespace exact::cuda
