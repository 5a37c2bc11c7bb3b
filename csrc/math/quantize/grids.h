// Rounds a quotient to a code. A grid is the set of values of a quantised dtype. Its `place` gives
// an intermediate float, which its `code` turns into the code's bits. The upper bits of the word
// that `code` returns are arbitrary.
#pragma once

#include "sticky_quotient.h"

namespace exact {

// Where the result saturates. Both are values of the grid.
template <class F>
struct Bounds {
  F least, most;
};

// uint8_t serves int8 too: only the bounds tell them apart.
template <class Integer>
struct IntegerGrid {
  using Code = Integer;
  static constexpr bool kTakesZeroPoint = true;

  // Half-integers below 2^(p - 6) are short, in the sense of sticky_quotient.h. If the zero point
  // is at most half of that, any larger quotient saturates, however it is rounded.
  template <class F>
  static constexpr F kLargestZeroPoint = Format<F>::kIntegerLimit / 128;

  template <class F>
  static EXACT_INLINE F place(F x, F scale, F zero_point, Bounds<F> bounds) {
    const F quotient = sticky_quotient(x, scale);
    const F biased = (quotient != quotient ? F(0) : quotient) + kRoundingBias<F> + zero_point;
    return clamp(biased, bounds.least + kRoundingBias<F>, bounds.most + kRoundingBias<F>);
  }

  template <class F>
  static EXACT_INLINE uint32_t code(F placed) {
    return uint32_t(bits_of(placed));
  }

  // For a zero point above kLargestZeroPoint in magnitude, which is always outside the bounds.
  template <class F>
  static EXACT_RARE uint32_t slow_code(F x, F scale, int64_t zero_point, Bounds<F> bounds) {
    const F quotient = sticky_quotient(x, scale);
    const int64_t least = int64_t(bounds.least), most = int64_t(bounds.most);
    const bool cancels = zero_point < 0 ? quotient > 1 : quotient < -1;
    if (!cancels) return uint32_t(zero_point < 0 ? least : most);
    if (libm::fabs(quotient) > libm::fabs(F(1.5) * F(zero_point)))
      return uint32_t(zero_point < 0 ? most : least);
    const uint64_t whole = rounded_quotient(libm::fabs(x), libm::fabs(scale));
    // The sum's magnitude is below 2^63, so it may wrap on the way.
    const int64_t sum = int64_t(uint64_t(zero_point) + (zero_point < 0 ? whole : -whole));
    return uint32_t(sum < least ? least : sum > most ? most : sum);
  }

 private:
  // Long division, for a quotient between 1 and 2^64.
  template <class F>
  static EXACT_INLINE uint64_t rounded_quotient(F x, F s) {
    int x_exponent, s_exponent;
    uint64_t rest = uint64_t(libm::frexp(x, &x_exponent) * Format<F>::kIntegerLimit), whole = 0;
    const uint64_t divisor = uint64_t(libm::frexp(s, &s_exponent) * Format<F>::kIntegerLimit);
    for (int digits = x_exponent - s_exponent; digits >= 0; --digits) {
      const bool digit = rest >= divisor;
      whole = 2 * whole + digit;
      rest = 2 * (rest - (digit ? divisor : 0));
    }
    return whole + (rest + (whole & 1) > divisor);
  }
};

// The OCP formats e4m3fn and e5m2. The bounds keep a code from their infinities and NaNs.
template <int FractionBits>
struct Float8Grid {
  using Code = uint8_t;
  static constexpr bool kTakesZeroPoint = false;
  static constexpr int kFractionBits = FractionBits;

  // The bounds are on the grid, so they may be applied before the rounding.
  template <class F>
  static EXACT_INLINE F place(F x, F scale, F, Bounds<F> bounds) {
    return clamp(sticky_quotient(x, scale), bounds.least, bounds.most);
  }

  // The addition rounds, as the addend's last place is that of the grid.
  template <class F>
  static EXACT_INLINE uint32_t code(F placed) {
    using Bits = typename Format<F>::Bits;
    constexpr int kShift = Format<F>::kPrecision - 1 - FractionBits;
    const F magnitude = libm::fabs(placed);
    const F least_normal = power_of_two<F>(2 - (1 << (6 - FractionBits)));
    const Bits binade =
        bits_of(magnitude > least_normal ? magnitude : least_normal) & Format<F>::kExponent;
    const Bits addend = binade + (Bits(kShift) << (Format<F>::kPrecision - 1));
    const Bits steps = bits_of(magnitude + bit_cast<F>(addend)) - addend;
    const Bits sign = bits_of(placed) >> (8 * sizeof(F) - 8) & 0x80;
    const Bits code = sign | (((binade - bits_of(least_normal)) >> kShift) + steps);
    return uint32_t(placed != placed ? 0x7f : code);
  }
};

}  // namespace exact
