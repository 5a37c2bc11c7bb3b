// Dot products that are rounded once to float32, without tensor cores.
#pragma once

#include "../../layout/products.h"
#include "../block.cuh"

namespace exact::cuda {

// One sum is rounded down at each step and the other up, so the real one lies between them. They
// are equal if no step rounded, which settles ties, and if a term is not finite.
struct alignas(16) Interval {
  double lower = 0, upper = 0;

  __device__ __forceinline__ void add_product(double a, double b) {
    lower = __fma_rd(a, b, lower), upper = __fma_ru(a, b, upper);
  }

  __device__ __forceinline__ void merge(Interval other) {
    lower = __dadd_rd(lower, other.lower), upper = __dadd_ru(upper, other.upper);
  }

  // Rounded down, x - x is -0.
  __device__ __forceinline__ Quick<float> rounded() const {
    const float value = float(upper);
    return {value, bits_of(float(lower + 0.0)) == bits_of(value) || value != value};
  }
};

// Adjacent float32 values, or with a stride of 0 one that is repeated.
__device__ __forceinline__ Matrix line_of(const float* first, int stride = 1) {
  return {reinterpret_cast<char*>(const_cast<float*>(first)), DType::float32, 4, 0, stride};
}

__device__ __forceinline__ Matrix line_of(Matrix matrix, int line) {
  matrix.data = matrix.at(line, 0);
  return matrix;
}

// By one thread, for what an estimate left open.
static __device__ __noinline__ float exact_dot(Matrix a, Matrix b, int terms) {
  const auto term = [&](int t) { return double(a.read(0, t)) * b.read(0, t); };
  Interval estimate;
#pragma unroll 4
  for (int t = 0; t < terms; ++t) estimate.add_product(term(t), 1);
  Quick<float> result = estimate.rounded();
  if (result.holds) return result.value;
  ExactProductSum sum;
#pragma unroll 1
  for (int t = 0; t < terms; ++t) sum.add(term(t));
  store_exact(sum, 1, DType::float32, &result.value);
  return result.value;
}

// `estimate` is that of the sum of these weights. A row without any has the total 1.
__device__ __forceinline__ float total_of(Interval estimate, const float* weights, int count) {
  static constexpr float kOne = 1;
  Quick<float> total = estimate.rounded();
  if (!total.holds) total.value = exact_dot(line_of(weights), line_of(&kOne, 0), count);
  return total.value == 0 ? 1 : total.value;
}

}  // namespace exact::cuda
