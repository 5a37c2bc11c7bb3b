// a * b + c, rounded once, and straight to 16 bits for a 16-bit result.
//
// A float32 fma that is rounded again is wrong when it lands on a 16-bit midpoint, so the 16-bit
// forms round to odd in float32. That takes the sign of the fma's error.
#pragma once

#include "../op.h"
#include "../two_sum.h"

namespace exact {

// a * b + c - fused, to the nearest float (Boldo and Muller's ErrFma). It holds unless the error of
// a * b underflows; an overflow on the way shows as an error that is not finite.
EXACT_INLINE float fma_error(float a, float b, float c, float fused) {
  const float product = a * b;
  auto low = two_sum(c, libm::fma(a, b, -product));
  auto high = two_sum(product, low.sum);
  return ((high.sum - fused) + high.error) + low.error;
}

// For bfloat16 operands. Rounding their float32 fma a second time goes wrong only if it is a
// bfloat16 midpoint. The product is then at least half a bfloat16 ulp, so its 16 bits end within
// float32's 24. So fused - a * b is exact, and c minus that is the error. Elsewhere a wrong error
// does no harm, as rounding to odd never crosses a midpoint.
template <class T>
struct ShortProductFma : Signature<T, 3> {
  static constexpr bool kExists = std::is_same_v<T, BFloat16>, kIsCheap = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    return choice.all_have(kDTypeOf<T>);
  }

  static EXACT_INLINE Quick<float> quick(float a, float b, float c) {
    const float fused = libm::fma(a, b, c);
    return {round_to_odd(fused, c - libm::fma(-a, b, fused))};
  }
};

template <class T, class F = Compute<T>>
struct Fma : Signature<T, 3> {
  using Shortcuts = FirstOf<ShortProductFma<T>>;
  static constexpr bool kIsCheap = !kIs16Bit<T>;
  static constexpr bool kHasSlowPath = kIs16Bit<T>, kSlowPathVectorises = kMayUseDouble;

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

  static EXACT_INLINE float slow(float a, float b, float c) {
    if constexpr (kMayUseDouble) {
      return in_float64(a, b, c);
    } else {
      return rescaled(a, b, c);
    }
  }

 private:
  // The product is exact in float64. The part of the sum that the conversion to float32 drops is
  // either zero or larger than the sum's own error. Their total is zero or at least 2^-298, and the
  // scaling keeps it from underflowing.
  static EXACT_INLINE float in_float64(double a, double b, double c) {
    auto total = two_sum(a * b, c);
    const float nearest = float(total.sum);
    return round_to_odd(nearest, float((total.sum - nearest + total.error) * 0x1p200));
  }

  // Scales the product into [1/4, 1). If the scaled addend is below 2^-60, only its sign matters.
  // If it is above 2^60, only the product's sign does.
  static EXACT_RARE float rescaled(float a, float b, float c) {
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
