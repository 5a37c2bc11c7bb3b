// From a query's scores to its weights, for the fused kernels of correctly rounded attention.
#pragma once

#include "../maxima.h"
#include "exp.h"
#include "shares.h"

namespace exact {

// The score of a hidden key. Should arithmetic give this NaN, the top is NaN too.
inline constexpr uint32_t kHiddenScore = ~0u;

// The greatest score. It is NaN if any is, and -inf if no key takes part.
struct Top {
  float value = -INFINITY;

  EXACT_INLINE void merge(Top other) { value = larger_or_nan(value, other.value); }

  EXACT_INLINE float score(float product, float scale, float added) {
    const bool is_hidden = added == -INFINITY;
    const float own = product * scale + added;
    merge({is_hidden ? -INFINITY : own});
    return is_hidden ? bit_cast<float>(uint32_t(kHiddenScore)) : own;
  }

  // A key that takes no part gets -0.
  EXACT_INLINE float weight(float score) const {
    const float own = exp_of_nonpositive(score - value);
    return ((bits_of(score) == kHiddenScore) | (value == -INFINITY)) ? -0.0f : own;
  }
};

}  // namespace exact
