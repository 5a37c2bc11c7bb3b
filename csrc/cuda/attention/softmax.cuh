// From a query's scores to its weights.
#pragma once

#include "../../layout/attention.h"
#include "../../math/rows/exp.h"
#include "../../math/rows/shares.h"

namespace exact::cuda {

// The score of a hidden key. Arithmetic never gives this NaN.
inline constexpr uint32_t kHiddenScore = ~0u;

// The greatest score. It is NaN if any is, and -inf if no key takes part.
struct Top {
  float value = -INFINITY;

  __device__ __forceinline__ void merge(Top other) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(other.value));
#else
    if (other.value > value || other.value != other.value) value = other.value;
#endif
  }

  __device__ __forceinline__ float score(float product, float scale, float added) {
    const bool is_hidden = added == -INFINITY;
    const float own = product * scale + added;
    merge({is_hidden ? -INFINITY : own});
    return is_hidden ? bit_cast<float>(uint32_t(kHiddenScore)) : own;
  }

  // A key that takes no part gets -0.
  __device__ __forceinline__ float weight(float score) const {
    const float own = exp_of_nonpositive(score - value);
    return (bits_of(score) == kHiddenScore) | (value == -INFINITY) ? -0.0f : own;
  }
};

}  // namespace exact::cuda
