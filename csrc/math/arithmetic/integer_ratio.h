// True division of integers: the exact quotient, rounded straight to the float type R.
#pragma once

#include "integer_division.h"

namespace exact {

// Long division to two bits more than R needs, the last of them sticky, so that the conversion is
// the one rounding. For a 16-bit R those bits fit a float32, and the store rounds.
template <class R, class F = Compute<R>>
EXACT_RARE F slow_ratio(uint64_t a, uint64_t b, bool negative) {
  const F sign = negative ? -1 : 1;
  if (a == 0 || b == 0) return sign * F(a != 0) / F(b != 0);
  constexpr int kBits = kIs16Bit<R> ? 24 : Format<F>::kPrecision + 2;
  int exponent = leading_zeros(b) - leading_zeros(a);
  a <<= leading_zeros(a);
  b <<= leading_zeros(b);
  bool carry = a < b;  // bit 64 of the running remainder
  if (carry) a <<= 1, --exponent;
  uint64_t quotient = 0;
  for (int i = 0; i < kBits; ++i) {
    const bool digit = carry | (a >= b);
    quotient = quotient << 1 | digit;
    a -= digit ? b : 0;
    carry = a >> 63;
    a <<= 1;
  }
  quotient |= carry | (a != 0);
  return sign * F(quotient) * power_of_two<F>(exponent - kBits + 1);
}

EXACT_INLINE uint64_t magnitude_of(int64_t bits, bool negative) {
  return negative ? -uint64_t(bits) : uint64_t(bits);
}

// Whether the operands are all integers. If so, a reciprocal gets the dividend 1 as an operand.
template <class Choice>
bool accept_ratio(Choice& choice) {
  if (!choice.all([&](int k) { return !is_float(choice.dtype(k)); })) return false;
  if (choice.count() == 1) choice.insert(0, 1);
  return true;
}

template <class I, class R, class F = Compute<R>>
struct IntegerRatio : Signature<I, 2, R> {
  static constexpr bool kInFloat64 = std::is_same_v<R, float> && kMayUseDouble;
  static constexpr bool kIsCheap = kInFloat64 && sizeof(I) == 4;
  static constexpr bool kHasSlowPath = true, kSlowPathVectorises = kInFloat64;

  template <class Choice>
  static bool accept(Choice& choice) {
    const auto fits = [&](int k) {
      return choice.dtype(k) <= kDTypeOf<I> ||
             (choice.is_number(k) && choice.dtype(k) == DType::int64 &&
              choice.number(k) == I(choice.number(k)));
    };
    return choice.all(fits) && accept_ratio(choice);
  }

  static EXACT_INLINE Quick<F> quick(I a, I b) {
    if constexpr (std::is_same_v<R, double>) {
      const double x = integers::to_double(a), y = integers::to_double(b);
      return {divide(x, y), converted_exactly(x, y)};
    } else if constexpr (kInFloat64 && sizeof(I) == 4 && !kOnGpu) {
      // int32 converts to double exactly. Rounding that quotient again goes wrong only at a
      // midpoint.
      const double quotient = double(a) / double(b);
      return {float(quotient), uint32_t(bits_of(quotient)) << 3 != 1u << 31};
    } else if constexpr (kInFloat64) {
      // Three roundings leave the double within 3 ulps of the quotient, so the second rounding is
      // harmless unless it is that near a float32 midpoint, and not exact.
      const double x = integers::to_double(a), y = integers::to_double(b);
      const double quotient = divide(x, y);
      const bool clear = ((bits_of(quotient) + 4 + kHalfUlp) & (2 * kHalfUlp - 8)) != 0;
      const bool exact = converted_exactly(x, y) & (libm::fma(-quotient, y, x) == 0);
      return {float(quotient), bool(clear | exact)};
    } else {
      const float x = float(a), y = float(b);
      const float quotient = divide(x, y);
      const float error = flip_sign(libm::fma(-quotient, y, x), y);
      return {kIs16Bit<R> ? round_to_odd(quotient, error) : quotient, converted_exactly(x, y)};
    }
  }

  static EXACT_INLINE F slow(I a, I b) {
    if constexpr (kInFloat64) {
      return beside_midpoint(a, b);
    } else {
      return slow_ratio<R>(magnitude_of(a, a < 0), magnitude_of(b, b < 0), (a < 0) != (b < 0));
    }
  }

 private:
  static constexpr uint64_t kHalfUlp = 1 << 28;  // of a float32, in the bits of a double

  template <class W>
  static EXACT_INLINE bool converted_exactly(W x, W y) {
    if constexpr (sizeof(I) < sizeof(W)) return true;
    return (libm::fabs(x) < Format<W>::kIntegerLimit) & (libm::fabs(y) < Format<W>::kIntegerLimit);
  }

  // Moves the midpoint one step toward the quotient, which lies within a relative 2^-49 of it.
  static EXACT_INLINE float beside_midpoint(I a, I b) {
    const double x = integers::to_double(a), y = integers::to_double(b);
    const uint64_t midpoint = (bits_of(x / y) & -kHalfUlp * 2) | kHalfUlp;
    int64_t side;
    if constexpr (sizeof(I) == 4) {
      const double rest = flip_sign(libm::fma(-bit_cast<double>(midpoint), y, x), x);
      side = rest > 0 ? 1 : rest < 0 ? -1 : 0;
    } else {
      // With the midpoint as m 2^e, the two sides differ by less than 2^40, so they may wrap.
      const auto shifted = [](uint64_t n, int64_t by) {
        return by < 64 ? n << (by > 0 ? by & 63 : 0) : 0;
      };
      const uint64_t m = (midpoint & Format<double>::kFraction) / kHalfUlp | 1 << 24;
      const int64_t e = int64_t(midpoint >> 52 & 0x7ff) - 1023 - 24;
      const int64_t rest =
          shifted(magnitude_of(a, a < 0), -e) - shifted(m * magnitude_of(b, b < 0), e);
      side = rest > 0 ? 1 : rest < 0 ? -1 : 0;
    }
    return float(bit_cast<double>(midpoint + side));
  }
};

// For a Python int from 2^63 up. Bits 0 and 1 of the third operand say that a or b is unsigned.
template <class R, class F = Compute<R>>
struct UInt64Ratio : Signature<int64_t, 3, R> {
  template <class Choice>
  static bool accept(Choice& choice) {
    if (!accept_ratio(choice)) return false;
    choice.insert(2, (choice.dtype(0) == DType::uint64) + 2 * (choice.dtype(1) == DType::uint64));
    return true;
  }

  static EXACT_INLINE Quick<F> quick(int64_t a, int64_t b, int64_t is_unsigned) {
    const bool a_negative = a < 0 && !(is_unsigned & 1), b_negative = b < 0 && !(is_unsigned & 2);
    return {slow_ratio<R>(magnitude_of(a, a_negative), magnitude_of(b, b_negative),
                          a_negative != b_negative)};
  }
};

template <class R>
using IntegerRatios = FirstOf<IntegerRatio<int32_t, R>, IntegerRatio<int64_t, R>, UInt64Ratio<R>>;

}  // namespace exact
