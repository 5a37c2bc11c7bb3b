// Fast attention with mma.sync. The sheets come through the first-level cache, so any head fits
// any card. Where tensor cores are slower than on Hopper, they set the pace.
#include "../gpu/fast_attention/direct_units.h"
#include "../gpu/fast_attention/schedule.h"
#include "attention/kernels.h"
#include "block.cuh"
#include "fast/mma.cuh"

namespace exact::cuda {
namespace {

using gpu::DigitSums, gpu::Products, gpu::Sheet;

class MmaUnit : public gpu::DirectUnit {
 public:
  static constexpr gpu::Occupancy occupancy(int registers) { return {1, registers <= 168 ? 3 : 2}; }

  __device__ MmaUnit(const gpu::FastAttentionJob&, const Block&) {}

  __device__ __forceinline__ void multiply(Products& p, const char* a, const char* b,
                                           int sheets) const {
    clear(p);
#pragma unroll 1
    for (; sheets > 0; --sheets, a += Sheet::kBytes, b += Sheet::kBytes) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Sheet::Chunk upper = load(a, threadIdx.x / 32 * 2, half);
        const Sheet::Chunk lower = load(a, threadIdx.x / 32 * 2 + 1, half);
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
};

}  // namespace

void run_mma_tiles(const gpu::FastAttentionJob& job, DeviceStream stream) {
  gpu::launch_tiles<MmaUnit, true>(job, 0, LaunchBlocks{stream});
}

}  // namespace exact::cuda
