// Fast attention with mma.sync. The groups of a block share each tile in shared memory. Their own
// sheets come through the cache, so that the widest head fits any card.
#include "../gpu/fast_attention/schedule.h"
#include "attention/kernels.h"
#include "block.cuh"
#include "fast/mma.cuh"

namespace exact::cuda {
namespace {

using gpu::DigitSums, gpu::Products, gpu::Sheet;

class MmaUnit {
 public:
  static constexpr gpu::Occupancy occupancy(int registers) { return {registers <= 168 ? 3 : 2, 1}; }

  template <class Kernel>
  static int lay_out(gpu::FastAttentionJob& job, int most_bytes) {
    const int lines = Kernel::kOwnsKeys ? job.call.keys.lines : job.call.queries.lines;
    job.groups = lesser(Kernel::kOccupancy.groups, runs_in(lines, Sheet::kSide));
    job.stage_bytes = Kernel::stage_bytes(job),
    job.stages = lesser(most_bytes / job.stage_bytes, 2);
    return job.stages * job.stage_bytes;
  }

  // Through a shuffle, so that the compiler knows it uniform.
  static __device__ __forceinline__ int group_of(const Block&) {
    return __shfl_sync(Block::kAllLanes, threadIdx.x / gpu::kGroupThreads, 0);
  }

  __device__ MmaUnit(const gpu::FastAttentionJob& job, const Block&) : job_(job) {}

  template <int Count>
  __device__ __forceinline__ gpu::Spans<Count> hold(gpu::Spans<Count> spans) const {
    for (gpu::Span& span : spans.of) span.data += group_of({}) * span.bytes;
    return spans;
  }

  template <class Walk, class SpansOf, class Visitor>
  __device__ __forceinline__ void each_tile(const Walk& walk, SpansOf spans_of,
                                            Visitor visit) const {
    const int end = walk.tiles.end();
    int tile = walk.first_from(walk.tiles.first);
    if (tile < end) fetch(spans_of(tile), 0);
#pragma unroll 1
    for (int stage = 0, next; tile < end; tile = next, stage ^= job_.stages - 1) {
      next = walk.first_from(tile + 1);
      wait_for_copies<0>(), __syncthreads();
      if (job_.stages == 2 && next < end) fetch(spans_of(next), stage ^ 1);
      auto spans = spans_of(tile);
      const char* place = buffer(stage);
      for (gpu::Span& span : spans.of) span.data = place, place += span.bytes;
      if (walk.sees(tile)) visit(tile, spans);
      if (job_.stages == 1 && next < end) __syncthreads(), fetch(spans_of(next), 0);
    }
    __syncthreads();
  }

  template <class... Arrays>
  __device__ void finish(Arrays&...) const {}

  __device__ __forceinline__ void multiply(Products& p, const char* a, const char* b,
                                           int sheets) const {
    clear(p);
#pragma unroll 1
    for (; sheets > 0; --sheets, a += Sheet::kBytes, b += Sheet::kBytes) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Sheet::Chunk upper = load(a, threadIdx.x / 32 % 4 * 2, half);
        const Sheet::Chunk lower = load(a, threadIdx.x / 32 % 4 * 2 + 1, half);
        add_half(p, b, half, [&](int i) { return (i % 2 ? lower : upper).words[i / 2]; });
      }
    }
  }

  __device__ __forceinline__ void multiply(Products& p, const uint32_t (&words)[16],
                                           const char* b) const {
    clear(p);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      add_half(p, b, half, [&](int i) { return words[8 * half + i]; });
  }

  __device__ __forceinline__ void weigh(DigitSums& sums, const uint32_t (&digits)[3][8],
                                        const char* b) const {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const Sheet::Chunk values[2] = {load(b, j, 1), load(b, j, 0)};  // by rising weight
#pragma unroll
      for (int i = 2; i < 12; ++i) {
        const int of_weight = i / 4, of_value = i / 2 % 2, step = i % 2;
        const uint32_t *a = digits[of_weight] + 4 * step, *own = values[of_value].words + 2 * step;
        multiply_bytes(four_at(sums[of_weight + of_value - 1], j), {a[0], a[1], a[2], a[3]}, own[0],
                       own[1]);
      }
    }
  }

 private:
  __device__ char* buffer(int stage) const {
    return reinterpret_cast<char*>(Block{}.shared()) + stage * job_.stage_bytes;
  }

  template <int Count>
  __device__ __forceinline__ void fetch(const gpu::Spans<Count>& spans, int stage) const {
    uint32_t to = __cvta_generic_to_shared(buffer(stage));
#pragma unroll
    for (const gpu::Span& span : spans.of) {
#pragma unroll 1
      for (uint32_t offset = 16 * threadIdx.x; offset < span.bytes; offset += 16 * blockDim.x)
        copy_chunk(to + offset, span.data + offset);
      to += span.bytes;
    }
    end_group_of_copies();
  }

  template <class T>
  static __device__ __forceinline__ T (&four_at(T (&all)[32], int j))[4] {
    return reinterpret_cast<T(&)[8][4]>(all)[j];
  }

  static __device__ __forceinline__ void clear(Products& p) {
#pragma unroll
    for (float& own : p) own = 0;
  }

  // This lane's chunk of half of eight lines.
  static __device__ __forceinline__ Sheet::Chunk load(const char* sheet, int eight, int half) {
    return reinterpret_cast<const Sheet::Chunk*>(sheet)[(eight * 2 + half) * 32 + threadIdx.x % 32];
  }

  template <class WordOfA>
  static __device__ __forceinline__ void add_half(Products& p, const char* b, int half, WordOfA a) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const Sheet::Chunk own = load(b, j, half);
      multiply_add(four_at(p, j), {a(0), a(1), a(2), a(3)}, own.words[0], own.words[1]);
      multiply_add(four_at(p, j), {a(4), a(5), a(6), a(7)}, own.words[2], own.words[3]);
    }
  }

  const gpu::FastAttentionJob& job_;
};

}  // namespace

void run_mma_tiles(const gpu::FastAttentionJob& job, DeviceStream stream) {
  gpu::launch_tiles<MmaUnit, true>(job, card_of(stream.device).most_shared_bytes,
                                   LaunchBlocks{stream});
}

}  // namespace exact::cuda
