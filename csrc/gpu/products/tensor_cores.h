// Float64 tensor cores. PTX documents each of their steps to be an IEEE fused multiply-add.
#pragma once

#include "../../math/portable.h"

namespace exact::gpu {

struct alignas(16) DoublePair {
  double low, high;
};

#if __CUDA_ARCH__ >= 800
// Adds the product of 16 by 4 and 4 by 8 matrices. Lane 4 g + c holds term c of a's rows g and
// g + 8 and of b's column g, and the results of those rows in columns 2 c and 2 c + 1.
__device__ __forceinline__ void multiply_on_tensor_cores(double (&sums)[4], DoublePair a,
                                                         double b) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(a.low), "d"(a.high), "d"(b));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
                 : "d"(half ? a.high : a.low), "d"(b));
  }
#endif
}
#endif

}  // namespace exact::gpu
