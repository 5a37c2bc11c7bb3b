// Fast attention with Hopper's own instructions. This file is compiled for sm_90a alone.
//
// The groups of a block share a ring of tiles in shared memory. While one waits for the tensor
// cores, the others work out their weights. No registers are left for a warp that fetches, so the
// last warp to be done with a stage has it filled again.
#include "../gpu/fast_attention/schedule.h"
#include "attention/kernels.h"
#include "block.cuh"
#include "hopper.cuh"

namespace exact::cuda {
namespace {

using gpu::DigitSums, gpu::FastAttentionJob, gpu::Products, gpu::Sheet, gpu::Spans;

#define EXACT_4(as, p, i) as(p[i]), as(p[i + 1]), as(p[i + 2]), as(p[i + 3])
#define EXACT_16(as, p, i) \
  EXACT_4(as, p, i), EXACT_4(as, p, i + 4), EXACT_4(as, p, i + 8), EXACT_4(as, p, i + 12)
#define EXACT_32(as, p) EXACT_16(as, p, 0), EXACT_16(as, p, 16)
#define EXACT_WGMMA(shape_and_types)                                                             \
  "wgmma.mma_async.sync.aligned.m64n64" shape_and_types                                          \
  " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, " \
  "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
#define EXACT_BFLOAT16 EXACT_WGMMA("k16.f32.bf16.bf16")

class HopperUnit {
 public:
  static constexpr gpu::Occupancy occupancy(int registers) { return {registers <= 168 ? 3 : 2, 1}; }

  template <class Kernel>
  static int lay_out(FastAttentionJob& job, int most_bytes) {
    const int room = most_bytes - kSwizzleBytes - sizeof(Barriers);
    const int lines = Kernel::kOwnsKeys ? job.call.keys.lines : job.call.queries.lines;
    job.stage_bytes = runs_in(Kernel::stage_bytes(job), kSwizzleBytes) * kSwizzleBytes;
    for (job.groups = lesser(Kernel::kOccupancy.groups, runs_in(lines, Sheet::kSide));;
         --job.groups) {
      job.held_bytes = job.groups * Kernel::held_bytes(job);
      job.stages = lesser((room - job.held_bytes) / job.stage_bytes, kMostStages);
      if (job.stages >= 2 || job.groups == 1) break;
    }
    return most_bytes - room + job.held_bytes + job.stages * job.stage_bytes;
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

  // Through a shuffle, so that the compiler knows it uniform.
  static __device__ __forceinline__ int group_of(const Block&) {
    return __shfl_sync(Block::kAllLanes, threadIdx.x / gpu::kGroupThreads, 0);
  }

  __device__ __forceinline__ HopperUnit(const FastAttentionJob& job, const Block&)
      : job_(job), base_(aligned_shared_memory()) {
    if (threadIdx.x <= kMostStages) {
      make_barrier(filled(threadIdx.x), 1), make_barrier(emptied(threadIdx.x), blockDim.x);
      *static_cast<uint32_t*>(__cvta_shared_to_generic(done(threadIdx.x))) = 0;
    }
    __syncthreads();
  }

  template <int Count>
  __device__ __forceinline__ Spans<Count> hold(Spans<Count> spans) const {
    for (gpu::Span& span : spans.of) span.bytes *= job_.groups;
    if (threadIdx.x == 0) fetch(spans, base_, kMostStages);
    spans = copies_at(spans, base_);
    for (gpu::Span& span : spans.of) span.data += group_of({}) * (span.bytes /= job_.groups);
    return spans;
  }

  template <class Walk, class SpansOf, class Visitor>
  __device__ __forceinline__ void each_tile(const Walk& walk, SpansOf spans_of, Visitor visit) {
    const int end = walk.tiles.end();
    int tile = walk.first_from(walk.tiles.first), ahead = tile;
#pragma unroll 1
    for (int stage = 0; stage < job_.stages && ahead < end; ++stage) {
      if (threadIdx.x == 0) fetch(spans_of(ahead), buffer(stage), stage);
      ahead = walk.first_from(ahead + 1);
    }
    __syncwarp();
    wait(filled(kMostStages), 0);
#pragma unroll 1
    for (int stage = 0; tile < end; tile = walk.first_from(tile + 1)) {
      const uint32_t lap = laps_ >> stage & 1;
      wait(filled(stage), lap);
      laps_ ^= 1 << stage;
      if (__any_sync(Block::kAllLanes, walk.sees(tile)))
        visit(tile, copies_at(spans_of(tile), buffer(stage)));
      arrive(emptied(stage));
      if (ahead < end) {
        __syncwarp();
        if (threadIdx.x % 32 == 0 && is_last_with(stage)) {
          acquire<Walk::kOwnsKeys>(emptied(stage), lap);
          fetch(spans_of(ahead), buffer(stage), stage);
        }
        __syncwarp();
        ahead = walk.first_from(ahead + 1);
      }
      if (++stage == job_.stages) stage = 0;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void multiply(Products& p, const char* a, const char* b,
                                           int sheets) const {
    uint64_t of_a = described(a), of_b = described(b);
    const auto add = [&](int step) {
      asm volatile(EXACT_BFLOAT16 "%32, %33, 1, 1, 1, 0, 0;"
                   : EXACT_32("+f", p)
                   : "l"(of_a + 2 * step), "l"(of_b + 2 * step));
    };
    start();
    asm volatile(EXACT_BFLOAT16 "%32, %33, 0, 1, 1, 0, 0;"
                 : EXACT_32("=f", p)
                 : "l"(of_a), "l"(of_b));
    add(1), add(2), add(3);
#pragma unroll 1
    for (int sheet = 1; sheet < sheets; ++sheet) {
      of_a += Sheet::kBytes / 16, of_b += Sheet::kBytes / 16;
      add(0), add(1), add(2), add(3);
    }
  }

  __device__ __forceinline__ void multiply(Products& p, uint32_t (&words)[16],
                                           const char* b) const {
    const uint64_t of_b = described(b);
    start(words);
    asm volatile(EXACT_BFLOAT16 "{%32, %33, %34, %35}, %36, 0, 1, 1, 0;"
                 : EXACT_32("=f", p)
                 : EXACT_4("r", words, 0), "l"(of_b));
#pragma unroll
    for (int step = 1; step < 4; ++step) {
      asm volatile(EXACT_BFLOAT16 "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                   : EXACT_32("+f", p)
                   : EXACT_4("r", words, 4 * step), "l"(of_b + 2 * step));
    }
  }

  __device__ __forceinline__ void weigh(DigitSums& sums, uint32_t (&digits)[3][8],
                                        const char* b) const {
    const uint64_t of_b = described(b);
    start(sums, digits);
#pragma unroll
    for (int i = 2; i < 12; ++i) {
      const int of_weight = i / 4, of_value = i / 2 % 2, step = i % 2;
      asm volatile(EXACT_WGMMA("k32.s32.u8.s8") "{%32, %33, %34, %35}, %36, 1;"
                   : EXACT_32("+r", sums[of_weight + of_value - 1])
                   : EXACT_4("r", digits[of_weight], 4 * step),
                     "l"(of_b + 4 * (1 - of_value) + 2 * step));
    }
  }

  template <class... Arrays>
  __device__ __forceinline__ void finish(Arrays&... arrays) const {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    (pin(arrays), ...);
  }

#endif

 private:
  static constexpr int kMostStages = 6;

  // The last of each is for what the groups hold.
  struct Barriers {
    uint64_t filled_and_emptied[kMostStages + 1][2];
    uint32_t done[kMostStages + 1];  // the warps, modulo all of them
  };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

  __device__ uint32_t buffer(int stage) const {
    return base_ + job_.held_bytes + stage * job_.stage_bytes;
  }
  __device__ uint32_t filled(int stage) const { return buffer(job_.stages) + 16 * stage; }
  __device__ uint32_t emptied(int stage) const { return filled(stage) + 8; }
  __device__ uint32_t done(int stage) const { return filled(kMostStages + 1) + 4 * stage; }

  static __device__ __forceinline__ uint64_t described(const char* sheet) {
    return descriptor(__cvta_generic_to_shared(sheet));
  }

  // As `wait`, for a phase that is known to be over. A loop here would slow the whole kernel. So
  // does the fence, by a sixth; racecheck reports a hazard without it only in the keys' gradients.
  template <bool HasFence>
  static __device__ __forceinline__ void acquire(uint32_t barrier, uint32_t parity) {
    if constexpr (HasFence) {
      asm volatile(
          "{ .reg .pred over; mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; "
          "@!over trap; fence.proxy.async.shared::cta; }" ::"r"(barrier),
          "r"(parity)
          : "memory");
    } else {
      asm volatile(
          "{ .reg .pred over; mbarrier.test_wait.parity.shared::cta.b64 over, [%0], %1; }" ::"r"(
              barrier),
          "r"(parity)
          : "memory");
    }
  }

  // It only picks a warp that will not have to wait.
  __device__ __forceinline__ bool is_last_with(int stage) const {
    const uint32_t last = blockDim.x / 32 - 1;
    uint32_t before;
    asm volatile("atom.relaxed.cta.shared.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "r"(done(stage)), "r"(last)
                 : "memory");
    return before == last;
  }

  template <int Count>
  __device__ __forceinline__ void fetch(const Spans<Count>& spans, uint32_t to, int stage) const {
    uint32_t bytes = 0;
    for (const gpu::Span& span : spans.of) bytes += span.bytes;
    expect_bytes(filled(stage), bytes);
    for (const gpu::Span& span : spans.of) {
      if (span.bytes) copy_in(to, span.data, span.bytes, filled(stage));
      to += span.bytes;
    }
  }

  template <int Count>
  static __device__ __forceinline__ Spans<Count> copies_at(Spans<Count> spans, uint32_t address) {
    for (gpu::Span& span : spans.of)
      span.data = static_cast<char*>(__cvta_shared_to_generic(address)), address += span.bytes;
    return spans;
  }

  // Keeps the compiler from moving what uses these registers across this point.
  template <class T, int Count>
  static __device__ __forceinline__ void pin(T (&registers)[Count]) {
#pragma unroll
    for (T& own : registers) {
      if constexpr (std::is_array_v<T>) {
        pin(own);
      } else {
        own = gpu::opaque(own);
      }
    }
  }

  template <class... Arrays>
  static __device__ __forceinline__ void start(Arrays&... arrays) {
    (pin(arrays), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }

  const FastAttentionJob& job_;
  const uint32_t base_;
  uint32_t laps_ = 0;  // a bit for each stage

#endif
};

template <class Kernel>
__global__ __launch_bounds__(Kernel::kMostThreads,
                             1) void run_strips(const __grid_constant__ FastAttentionJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  wait_for_earlier_kernels();
  Kernel::run(job, Block{});
#endif
}

}  // namespace

void run_hopper_tiles(const FastAttentionJob& all, DeviceStream stream) {
  const auto run = [&](auto own, const FastAttentionJob& job, uint32_t blocks, uint32_t threads,
                       uint32_t bytes) {
    static void* const kernel =
        find_kernel(reinterpret_cast<const void*>(run_strips<decltype(own)>));
    launch(kernel, &job, {blocks, threads, bytes}, stream);
  };
  gpu::launch_tiles<HopperUnit, true>(all, card_of(stream.device).most_shared_bytes, run);
}

}  // namespace exact::cuda
