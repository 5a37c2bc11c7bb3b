// 1 / sqrt(a), rounded once.
//
// For an estimate y, let e = 1 - a y^2; the true value is y (1 + e/2 + 3 e^2/8 + ...). With
// |e| <= 2^-21 (float64: 2^-51), the dropped terms and the two roundings in e amount to less than
// kSlack, so the true value lies between the corrections by e - kSlack and e + kSlack. If both
// round to one number, that is the result. Otherwise they are neighbours, and integers decide.
#pragma once

#include "../op.h"

namespace exact {

// For a 16-bit operand, the true result is a relative 2^-21.5 or more from every 16-bit midpoint,
// which exceeds the estimate's error. The tests try all operands.
template <class T>
struct Rsqrt16 : Signature<T, 1> {
  static constexpr bool kExists = kIs16Bit<T>, kIsCheap = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    return choice.all_have(kDTypeOf<T>);
  }

  static EXACT_INLINE Quick<float> quick(float a) { return {estimate_rsqrt(a)}; }
};

template <class T, class F = Compute<T>>
struct Rsqrt : Signature<T, 1> {
  using Shortcuts = FirstOf<Rsqrt16<T>>;
  static constexpr bool kHasSlowPath = true, kSlowPathVectorises = true;

  static EXACT_INLINE Quick<F> quick(F a) {
    const F estimate = estimate_rsqrt(a);
    Bracket bracket = refine(a, estimate);
    // Zero, infinite and negative operands make the bracket NaN, and the estimate exact.
    const bool special = bracket.low != bracket.low;
    return {special ? estimate : bracket.low, !(bracket.low < bracket.high)};
  }

  // The result is above the midpoint m of the bracket if a m^2 < 1. In integer significands, 1 is a
  // multiple of 2^64 and a m^2 is within 2^62 of it, so the product's low word has the answer as
  // its sign. There is no tie: m's significand is odd.
  static EXACT_INLINE F slow(F a) {
    Bracket bracket = refine(a, estimate_rsqrt(a));
    const uint64_t midpoint = 2 * significand(bracket.low) + 1;
    const uint64_t operand = significand(a < 1 ? a * Format<F>::kIntegerLimit : a);
    return int64_t(midpoint * midpoint * operand) < 0 ? bracket.high : bracket.low;
  }

 private:
  struct Bracket {
    F low, high;
  };

  static EXACT_INLINE Bracket refine(F a, F y) {
    constexpr F kSlack = sizeof(F) == 4 ? F(0x1p-41) : F(0x1p-100);
    const F ay = a * y;
    const F ay_error = libm::fma(a, y, -ay);
    const F e = libm::fma(-ay_error, y, libm::fma(-ay, y, F(1)));
    return {libm::fma(y / 2, e - kSlack, y), libm::fma(y / 2, e + kSlack, y)};
  }

  static EXACT_INLINE uint64_t significand(F normal) {
    return (bits_of(normal) & Format<F>::kFraction) | (Format<F>::kFraction + 1);
  }
};

}  // namespace exact
