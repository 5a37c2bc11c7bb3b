// The floor, the integer part and the two remainders of a quotient of integers.
//
// A zero divisor gives 0, and MIN / -1 wraps.
#pragma once

#include "../op.h"

namespace exact {
enum class Part { floor, trunc, fmod, remainder };
}  // namespace exact

namespace exact::integers {

template <class T>
struct Division {
  T quotient;   // rounded toward zero
  T remainder;  // with the sign of the dividend
  T divisor;

  EXACT_INLINE bool rounded_up() const { return (remainder != 0) & ((remainder ^ divisor) < 0); }
  EXACT_INLINE T floor() const { return quotient - (rounded_up() ? 1 : 0); }
  EXACT_INLINE T modulus() const { return remainder + (rounded_up() ? divisor : 0); }
};

// Rounds once. AVX2 has no instruction for it, but vectorises this sum of the two halves.
EXACT_INLINE double to_double(int64_t x) {
  const uint64_t high = (uint64_t(x) >> 32 ^ 0x80000000) | bits_of(0x1p84);
  const uint64_t low = (uint64_t(x) & 0xffffffff) | bits_of(0x1p52);
  return (bit_cast<double>(high) - (0x1p84 + 0x1p63 + 0x1p52)) + bit_cast<double>(low);
}

EXACT_INLINE double to_double(int32_t x) { return x; }

// Types below 32 bits work in int32, as vector lanes of one width are cheapest.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

// The divisors 0 and -1 trap in hardware, so `truncate` is given 1 in their place.
template <class W, class Truncate>
EXACT_INLINE Division<W> divide_safely(W a, W b, Truncate truncate) {
  using Unsigned = std::make_unsigned_t<W>;
  const bool unsafe = Unsigned(b) + 1 <= 1;
  const W divisor = unsafe ? 1 : b;
  const W quotient = truncate(a, divisor);
  const W remainder = W(Unsigned(a) - Unsigned(quotient) * Unsigned(divisor));
  return {unsafe ? W(-Unsigned(a) & Unsigned(b)) : quotient, remainder, b};
}

struct ByHardware {
  template <class W>
  EXACT_INLINE W operator()(W a, W b) const {
    return a / b;
  }
};

// A quotient that is not an integer is at least a relative 1/|a| away from one, so for |a| < 2^p it
// cannot round to an integer.
template <class T>
struct ByFloats {
  EXACT_INLINE Wide<T> operator()(Wide<T> a, Wide<T> b) const {
    if constexpr (sizeof(T) <= 2) {
      return int32_t(divide(float(a), float(b)));
    } else if constexpr (sizeof(T) == 4) {
      return int32_t(double(a) / double(b));
    } else {
      const double quotient = libm::trunc(to_double(a) / to_double(b));
      return int64_t(bits_of(quotient + kRoundingBias<double>) - bits_of(kRoundingBias<double>));
    }
  }
};

// CPUs have vector division for floats only, and float64 cannot hold every int64.
template <class T>
inline constexpr bool kHasSlowPath = !kOnGpu && sizeof(T) == 8;

template <class T>
EXACT_INLINE Quick<Division<Wide<T>>> quick_division(T a, T b) {
  if constexpr (kOnGpu && sizeof(T) >= 4) {
    return {divide_safely(a, b, ByHardware{})};
  } else {
    const bool small = sizeof(T) < 8 || (uint64_t(a) + (uint64_t(1) << 51)) >> 52 == 0;
    return {divide_safely<Wide<T>>(a, b, ByFloats<T>{}), small};
  }
}

template <class T>
EXACT_INLINE Division<T> slow_division(T a, T b) {
  return divide_safely(a, b, ByHardware{});
}

}  // namespace exact::integers
