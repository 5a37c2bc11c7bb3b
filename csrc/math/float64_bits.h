// A stored float64, converted by integer arithmetic.
//
// Any kernel may meet a float64 operand or `out`. An Arc A-series card refuses a whole kernel that
// names `double` anywhere, so SYCL's device code sees this type in its place.
#pragma once

#include "formats.h"

namespace exact {

class Float64Bits {
 public:
  Float64Bits() = default;

  // Rounds to nearest even, and leaves the contract's one NaN.
  template <class From>
  EXACT_INLINE explicit Float64Bits(From x) {
    if constexpr (std::is_same_v<From, float>) {
      bits_ = from_float(bits_of(x));
    } else if constexpr (std::is_integral_v<From>) {
      bits_ = x < 0 ? kSign | compose(-uint64_t(x), 0) : compose(x, 0);
    } else {
      bits_ = bits_of(narrow<From>(x));
    }
  }

  // Rounds to nearest even.
  template <class To, class = std::enable_if_t<std::is_floating_point_v<To>>>
  EXACT_INLINE explicit operator To() const {
    if constexpr (std::is_same_v<To, float>) {
      return bit_cast<float>(uint32_t((bits_ & kSign) >> 32) | to_float(bits_ & ~kSign));
    } else {
      return bit_cast<To>(bits_);
    }
  }

 private:
  static constexpr uint64_t kSign = Format<double>::kSign, kInfinity = Format<double>::kExponent;

  // x / 2^shift to the nearest even integer, for a shift from 1 to 63.
  static EXACT_INLINE uint64_t shift_and_round(uint64_t x, int shift) {
    const uint64_t kept = x >> shift, dropped = x << (64 - shift);
    return kept + ((dropped | (kept & 1)) > kSign);
  }

  // The bits of integer * 2^scale, which is zero or normal. The significand's leading one, and a
  // carry out of its rounding, add to the exponent field.
  static EXACT_INLINE uint64_t compose(uint64_t integer, int scale) {
    if (integer == 0) return 0;
    const int zeros = leading_zeros(integer);
    return (uint64_t(1022 + 63 - zeros + scale) << 52) + shift_and_round(integer << zeros, 11);
  }

  static EXACT_INLINE uint64_t from_float(uint32_t bits) {
    const uint64_t sign = uint64_t(bits & Format<float>::kSign) << 32;
    const uint32_t field = bits >> 23 & 0xff, fraction = bits & Format<float>::kFraction;
    if (field == 0xff) return fraction ? Format<double>::kNan : sign | kInfinity;
    return sign | (field ? compose(fraction | 1 << 23, int(field) - 150) : compose(fraction, -149));
  }

  static EXACT_INLINE uint32_t to_float(uint64_t magnitude) {
    if (magnitude > kInfinity) return Format<float>::kNan;
    const int field = int(magnitude >> 52) - (1023 - 127);
    if (field >= 0xff) return Format<float>::kExponent;
    if (field < -24) return 0;
    const uint64_t significand = (magnitude & Format<double>::kFraction) | uint64_t(1) << 52;
    if (field <= 0) return shift_and_round(significand, 30 - field);
    return ((field - 1) << 23) + shift_and_round(significand, 29);
  }

  uint64_t bits_;
};

template <>
inline constexpr bool kIsFloat<Float64Bits> = true;

}  // namespace exact
