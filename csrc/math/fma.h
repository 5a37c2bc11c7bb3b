// a * b + c, rounded once, and straight to 16 bits for a 16-bit result.
//
// A float32 fma that is rounded again is wrong when it lands on a 16-bit midpoint, so the 16-bit
// forms round to odd in float32. That takes the sign of the fma's error.
#pragma once

#include "op.h"

namespace exact {

struct ExactSum {
  float sum, error;
};

EXACT_INLINE ExactSum two_sum(float a, float b) {
  const float sum = a + b;
  const float b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

// a * b + c - fused, to the nearest float (Boldo and Muller's ErrFma). It holds unless the error of
// a * b underflows; an overflow on the way shows as an error that is not finite.
EXACT_INLINE float fma_error(float a, float b, float c, float fused) {
  const float product = a * b;
  ExactSum low = two_sum(c, libm::fma(a, b, -product));
  ExactSum high = two_sum(product, low.sum);
  return ((high.sum - fused) + high.error) + low.error;
}

template <class T, class F = Compute<T>>
struct Fma : Signature<T, 3> {
  static constexpr bool kHasSlowPath = kIs16Bit<T>;

  static EXACT_INLINE Quick<F> quick(F a, F b, F c) {
    const F fused = libm::fma(a, b, c);
    if constexpr (kIs16Bit<T>) {
      const F error = fma_error(a, b, c, fused);
      const bool no_underflow = (libm::fabs(a * b) >= 0x1p-100f) | (a == 0) | (b == 0);
      return {round_to_odd(fused, error),
              bool((no_underflow & is_finite(error)) | !is_finite(fused))};
    } else {
      return {fused};
    }
  }

  // Scales the product into [1/4, 1). An addend that is then below 2^-60 matters only by its sign,
  // and above 2^60 the product does.
  static EXACT_RARE float slow(float a, float b, float c) {
    const float fused = libm::fma(a, b, c);
    int a_exponent, b_exponent, c_exponent;
    a = libm::frexp(a, &a_exponent);
    b = libm::frexp(b, &b_exponent);
    c = libm::frexp(c, &c_exponent);
    const int scale = a_exponent + b_exponent;
    const int gap = c == 0 ? 0 : c_exponent - scale;
    if (gap > 60) return round_to_odd(fused, a * b);
    c *= power_of_two<float>(gap < -60 ? -60 : gap);
    const float scaled = libm::fma(a, b, c);
    const float lost_to_underflow = scaled - libm::ldexp(fused, -scale);
    return round_to_odd(fused, lost_to_underflow + fma_error(a, b, c, scaled));
  }
};

}  // namespace exact
