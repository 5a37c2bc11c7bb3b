// The number formats: their bits, and conversion between storage and compute types.
#pragma once

#include "portable.h"

namespace exact {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
// torch counts any nonzero byte as true, which a C++ bool may not hold.
struct Bool {
  uint8_t byte;
};

template <class T>
inline constexpr bool kIs16Bit = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class T>
inline constexpr bool kIsFloat = kIs16Bit<T> || std::is_floating_point_v<T>;
template <class T>
using Compute = std::conditional_t<kIs16Bit<T>, float, T>;

template <class F>
struct Format {
  using Bits = std::conditional_t<sizeof(F) == 4, uint32_t, uint64_t>;
  static constexpr int kPrecision = sizeof(F) == 4 ? 24 : 53;
  static constexpr int kBias = sizeof(F) == 4 ? 127 : 1023;
  static constexpr Bits kNan = ~Bits(0) >> 1;
  static constexpr Bits kSign = ~kNan;
  static constexpr Bits kFraction = (Bits(1) << (kPrecision - 1)) - 1;
  static constexpr Bits kExponent = kNan & ~kFraction;
  // Every integer up to this one is representable.
  static constexpr F kIntegerLimit = F(Bits(1) << kPrecision);
};

template <class F>
EXACT_INLINE typename Format<F>::Bits bits_of(F x) {
  return bit_cast<typename Format<F>::Bits>(x);
}

template <class F>
EXACT_INLINE F the_nan() {
  return bit_cast<F>(Format<F>::kNan);
}

template <class F>
EXACT_INLINE bool is_finite(F x) {
  return libm::fabs(x) < bit_cast<F>(Format<F>::kExponent);
}

// For |x| <= 2^(p - 2), adding this to x leaves the nearest integer in the sum's low bits.
template <class F>
inline constexpr F kRoundingBias = F(0.75) * Format<F>::kIntegerLimit;

// x, negated if the sign bit of `by` is set.
template <class F>
EXACT_INLINE F flip_sign(F x, F by) {
  return bit_cast<F>(bits_of(x) ^ (bits_of(by) & Format<F>::kSign));
}

// 2^exponent, which must be a normal number.
template <class F>
EXACT_INLINE F power_of_two(int exponent) {
  using Bits = typename Format<F>::Bits;
  return bit_cast<F>(Bits(exponent + Format<F>::kBias) << (Format<F>::kPrecision - 1));
}

// Turns a result rounded to nearest into the one rounded to odd, given the sign of the true value
// minus it. Rounding that to a format at least two bits shorter equals one rounding of the true
// value. An error of NaN counts as none.
EXACT_INLINE float round_to_odd(float nearest, float error) {
  const float outward = flip_sign(error, nearest);
  const uint32_t truncated = bits_of(nearest) - (outward < 0 ? 1 : 0);
  return bit_cast<float>(truncated | (libm::fabs(error) > 0 ? 1 : 0));
}

// Storage type to compute type; always exact.
template <class T>
EXACT_INLINE T widen(T x) {
  return x;
}

EXACT_INLINE uint8_t widen(Bool x) { return x.byte != 0; }

EXACT_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t(x.bits) << 16); }

EXACT_INLINE float widen(Half x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const int32_t magnitude = x.bits & 0x7fff;
  const uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224 : 112) << 23);
  const uint32_t subnormal = bits_of(float(magnitude) * 0x1p-24f);
  return bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | uint32_t(x.bits >> 15) << 31);
#endif
}

// A word whose upper half is x as a bfloat16.
EXACT_INLINE uint32_t round_upper_half(float x) {
  const uint32_t bits = bits_of(x);
  return x != x ? Format<float>::kNan : bits + 0x7fff + (bits >> 16 & 1);
}

EXACT_INLINE BFloat16 round_to_bfloat16(float x) {
#if __CUDA_ARCH__ >= 800
  BFloat16 rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
  return rounded;
#else
  return {uint16_t(round_upper_half(x) >> 16)};
#endif
}

EXACT_INLINE Half round_to_half(float x) {
#ifdef __CUDA_ARCH__
  Half rounded;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
  return rounded;
#else
  const float magnitude = libm::fabs(x);
  const uint32_t bits = bits_of(magnitude);
  const uint32_t normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // One ulp of 0.5f is the spacing of float16's subnormals, so the addition does the rounding.
  const uint32_t subnormal = bits_of(magnitude + 0.5f) - bits_of(0.5f);
  const uint32_t finite = magnitude < 0x1p-14f ? subnormal : normal;
  const uint32_t rounded = (magnitude < 0x1p16f ? finite : 0x7c00) | (bits_of(x) >> 31 << 15);
  return {uint16_t(x != x ? 0x7fff : rounded)};
#endif
}

// Compute type to storage type: rounds to nearest even, and leaves the contract's one NaN.
template <class T>
EXACT_INLINE T narrow(Compute<T> x) {
  if constexpr (std::is_same_v<T, Half>) {
    return round_to_half(x);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return round_to_bfloat16(x);
  } else if constexpr (std::is_floating_point_v<T>) {
#if defined(__clang__) && !defined(SYCL_LANGUAGE_VERSION)
    // After a square root, Clang would drop a test of x != x, taking any NaN to be as good as ours.
    const bool is_nan = (bits_of(x) & Format<T>::kNan) > Format<T>::kExponent;
#else
    const bool is_nan = x != x;
#endif
    return bit_cast<T>(is_nan ? Format<T>::kNan : bits_of(x));
  } else {
    return x;
  }
}

// Casts as Tensor.to does: integers wrap, and a cast to a 16-bit float goes through float32.
template <class To, class From>
EXACT_INLINE To cast(From x) {
  return narrow<To>(Compute<To>(widen(x)));
}

// torch never casts a float to an integer, neither an operand nor a result.
template <class From, class To>
inline constexpr bool kCastExists = !std::is_same_v<To, Bool> && (kIsFloat<To> || !kIsFloat<From>);

}  // namespace exact
