// Cheaper kernels for operands of which more is known than their compute type.
#pragma once

#include "integer_ratio.h"
#include "rounded_division.h"

namespace exact {

// For a 16-bit operand, the true result is a relative 2^-21.5 or more from every 16-bit midpoint,
// which the estimate cannot bridge. The tests try all operands.
template <class T>
struct Rsqrt16 : Signature<T, 1> {
  static constexpr bool kExists = kIs16Bit<T>;
  static EXACT_INLINE Quick<float> quick(float a) { return {estimate_rsqrt(a)}; }
};

// A quotient of bfloat16 that is no integer is 2^-8 or more from one, so float32 rounds it up to
// one only from 2^16 on. There that never changes the bfloat16: the tests try all significands.
template <class T>
struct UncheckedTrunc : Signature<T, 2> {
  static constexpr bool kExists = std::is_same_v<T, BFloat16>;
  static EXACT_INLINE Quick<float> quick(float a, float b) { return {libm::trunc(a / b)}; }
};

// Rounding can carry a quotient to an integer, but never past one. The residual is a multiple of
// the least subnormal, so it is zero only if that integer is the true quotient.
template <class T, class F = Compute<T>>
struct HopefulTrunc : Signature<T, 2> {
  static constexpr bool kHasSlowPath = true;
  using Fallback = TruncDivide<T>;
  static EXACT_INLINE Quick<F> quick(F a, F b) {
    const F quotient = a / b, whole = libm::trunc(quotient);
    return {whole, bool((whole != quotient) | (libm::fma(-whole, b, a) == 0))};
  }
};

// int32 converts to double exactly. Rounding that quotient again goes wrong only at a midpoint.
struct HopefulRatio : Signature<int32_t, 2, float> {
  static constexpr bool kHasSlowPath = true;
  using Fallback = Int32Ratio<float>;
  static EXACT_INLINE Quick<float> quick(int32_t a, int32_t b) {
    const double quotient = double(a) / double(b);
    return {float(quotient), uint32_t(bits_of(quotient)) << 3 != 1u << 31};
  }
};

// Rounding the float32 fma of bfloat16 operands again goes wrong only where that is a bfloat16
// midpoint. There the product is at least half a bfloat16 ulp, so its 16 bits end within float32's
// 24: the fma less the product is exact, and what that lacks of c is the error. Elsewhere a wrong
// error does no harm, as rounding to odd never crosses a midpoint.
template <class T>
struct ShortProductFma : Signature<T, 3> {
  static constexpr bool kExists = std::is_same_v<T, BFloat16>;
  static EXACT_INLINE Quick<float> quick(float a, float b, float c) {
    const float fused = libm::fma(a, b, c);
    return {round_to_odd(fused, c - libm::fma(-a, b, fused))};
  }
};

// A GPU runs the general ops at the speed of memory.
template <class T>
using TruncBFloat16 = std::conditional_t<kOnGpu, TruncDivide<T>, UncheckedTrunc<T>>;
template <class T>
using TruncFloat = std::conditional_t<kOnGpu, TruncDivide<T>, HopefulTrunc<T>>;
template <class R>
using QuickInt32Ratio =
    std::conditional_t<!kOnGpu && std::is_same_v<R, float>, HopefulRatio, Int32Ratio<R>>;

// For 0 <= n < 2^63, n / divisor is the high word of n * multiplier, shifted (Granlund and
// Montgomery). The divisor is 2 or more.
struct Int64Divider {
  int64_t multiplier, shift;

  static Int64Divider by(int64_t divisor) {
    const int shift = 63 - leading_zeros(divisor - 1);
    uint64_t quotient = 0, rest = uint64_t(1) << shift;  // long division of 2^(64 + shift)
    for (int i = 0; i < 64; ++i) {
      const bool digit = (rest *= 2) >= uint64_t(divisor);
      rest -= digit ? divisor : 0;
      quotient = quotient * 2 + digit;
    }
    return {int64_t(quotient + (rest != 0)), shift};
  }
};

EXACT_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(a, b);
#elif defined(SYCL_LANGUAGE_VERSION)
  return sycl::mul_hi(a, b);
#else
  return uint64_t(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// No device divides int64 quickly. The floor of a negative a / b is ~(~a / b).
template <Part kPart, class T>
struct ByDivider : Signature<T, 4> {
  static constexpr bool kExists = std::is_same_v<T, int64_t>;
  static constexpr int kNumbers = 3;

  static EXACT_INLINE Quick<T> quick(T a, T b, T multiplier, T shift) {
    const T sign = a >> 63;
    const T floor = T(high_product(a ^ sign, multiplier) >> shift) ^ sign;
    return {kPart == Part::floor ? floor : T(uint64_t(a) - uint64_t(floor) * uint64_t(b))};
  }
};

template <class T>
using FloorByDivider = ByDivider<Part::floor, T>;
template <class T>
using RemainderByDivider = ByDivider<Part::remainder, T>;

}  // namespace exact
