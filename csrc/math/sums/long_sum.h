// The last resort: a fixed-point number that is wide enough for any sum. It is all integer
// arithmetic, so a device without float64 can run it too.
#pragma once

#include "../dtype.h"

namespace exact {

// A float type by its fields, for code that serves them all at run time.
struct FloatFields {
  int precision, exponent_bits;

  static EXACT_INLINE FloatFields of(DType dtype) {
    if (dtype == DType::float16) return {11, 5};
    if (dtype == DType::bfloat16) return {8, 8};
    return dtype == DType::float32 ? FloatFields{24, 8} : FloatFields{53, 11};
  }

  EXACT_INLINE int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  EXACT_INLINE uint64_t sign() const { return uint64_t(1) << (precision + exponent_bits - 1); }
  EXACT_INLINE uint64_t infinity() const { return sign() - (uint64_t(1) << (precision - 1)); }
  EXACT_INLINE uint64_t nan() const { return sign() - 1; }

  // The bits of integer 2^scale, to nearest even. The integer is not zero. If it has two bits more
  // than the precision, its last may stand for all that follow. A carry adds to the exponent field.
  EXACT_INLINE uint64_t round(uint64_t integer, int scale) const {
    const int zeros = leading_zeros(integer), field = scale + 63 - zeros + bias();
    const int shift = 64 - precision + (field < 1 ? 1 - field : 0);
    if (field > 2 * bias()) return infinity();
    if (shift > 64) return 0;
    integer <<= zeros;
    const uint64_t kept = integer >> 1 >> (shift - 1), dropped = integer << (64 - shift);
    const bool up = (dropped | (kept & 1)) > uint64_t(1) << 63;
    return (uint64_t(field < 1 ? 0 : field - 1) << (precision - 1)) + kept + up;
  }

  EXACT_INLINE void store(uint64_t bits, void* to) const {
    if (precision < 24) {
      static_cast<Half*>(to)->bits = uint16_t(bits);
    } else if (precision == 24) {
      *static_cast<float*>(to) = bit_cast<float>(uint32_t(bits));
    } else {
      memcpy(__builtin_assume_aligned(to, 8), &bits, 8);
    }
  }
};

// A finite float is significand 2^exponent. `special` has a bit for each infinity; a NaN sets both.
struct Decomposed {
  static constexpr uint32_t kPositive = 1, kNegative = 2, kNan = kPositive | kNegative;

  int64_t significand;
  int exponent;
  uint32_t special;

  // From the bits of a float32 or a float64.
  template <class Bits>
  static EXACT_INLINE Decomposed of(Bits bits) {
    constexpr int kFraction = sizeof(Bits) == 4 ? 23 : 52, kBias = sizeof(Bits) == 4 ? 127 : 1023;
    const bool negative = bits >> (8 * sizeof(Bits) - 1);
    const int field = int(Bits(bits << 1) >> (kFraction + 1));
    const Bits fraction = bits & ((Bits(1) << kFraction) - 1);
    const auto magnitude = std::make_signed_t<Bits>(fraction | Bits(field != 0) << kFraction);
    const uint32_t special = fraction ? kNan : negative ? kNegative : kPositive;
    return {negative ? -magnitude : magnitude, (field ? field : 1) - kBias - kFraction,
            field > 2 * kBias ? special : 0};
  }
};

// Of up to 2^62 terms, which are multiples of 2^Lowest and below 2^Highest.
//
// A limb stands for a digit of 32 bits, and has room to put off the carries.
template <int Lowest, int Highest>
class FixedSum {
 public:
  static constexpr int kLimbs = (Highest - Lowest + 31) / 32 + 1;

  // The sum as a sign and digits.
  struct Digits {
    uint32_t digits[kLimbs + 1];
    bool negative;
    int bottom, top;  // the first and the last that are not zero; `top` is -1 if all are

    EXACT_INLINE uint32_t operator[](int i) const { return i < 0 ? 0 : digits[i]; }
  };

  uint32_t special = 0;  // as in Decomposed

  // significand 2^exponent, for a significand below 2^54.
  EXACT_INLINE void add(int64_t significand, int exponent) {
    const int limb = (exponent - Lowest) >> 5, shift = (exponent - Lowest) & 31;
    limbs_[limb] += uint32_t(uint64_t(significand) << shift);
    limbs_[limb + 1] += significand >> (32 - shift);
    note_additions(1);
  }

  EXACT_INLINE void add(Decomposed term) {
    special |= term.special;
    add(term.significand, term.exponent);
  }

  EXACT_INLINE void add(double term) { add(Decomposed::of(bits_of(term))); }

  EXACT_INLINE void add(float term) {
    const Decomposed parts = Decomposed::of(bits_of(term));
    const int limb = (parts.exponent - Lowest) >> 5, shift = (parts.exponent - Lowest) & 31;
    const int64_t shifted = int64_t(uint64_t(parts.significand) << shift);
    special |= parts.special;
    if constexpr (kInRegisters) {
      EXACT_UNROLL
      for (int i = 0; i <= (105 - Lowest) / 32; ++i) limbs_[i] += i == limb ? shifted : 0;
    } else {
      limbs_[limb] += shifted;
    }
    note_additions(1);
  }

  EXACT_INLINE void merge(const FixedSum& other) {
    each_limb([&](int i) { limbs_[i] += other.limbs_[i]; });
    special |= other.special;
    note_additions(other.additions_ + 1);
  }

  EXACT_INLINE Digits digits() const {
    Digits result;
    int64_t carry = 0;
    each_limb([&](int i) { carry = (carry + limbs_[i]) >> 32; });
    result.negative = carry < 0;
    result.bottom = result.top = -1;
    const auto set = [&](int i) {
      result.digits[i] = uint32_t(carry);
      if (uint32_t(carry) != 0) result.top = i;
      if (result.bottom < 0) result.bottom = result.top;
      carry >>= 32;
    };
    carry = 0;
    each_limb([&](int i) {
      carry += result.negative ? -limbs_[i] : limbs_[i];
      set(i);
    });
    set(kLimbs);
    return result;
  }

  // The bits of the sum over `count`, rounded once.
  EXACT_INLINE uint64_t rounded(int64_t count, FloatFields format) const {
    if (special == Decomposed::kNan || count == 0) return format.nan();
    if (special) return format.infinity() | (special == Decomposed::kNegative ? format.sign() : 0);
    const Digits sum = digits();
    if (sum.top < 0) return 0;
    const int zeros = leading_zeros(sum[sum.top]) - 32;
    int position = 32 * sum.top + 32 - zeros;  // of the last bit that `integer` has taken in
    uint64_t integer = 0, rest = 0;
    if (count == 1) {
      const uint64_t third = uint64_t(sum[sum.top - 2]) << zeros;
      integer = (uint64_t(sum[sum.top]) << 32 | sum[sum.top - 1]) << zeros | third >> 32;
      position -= 64;
    } else {
      while (integer >> (format.precision + 1) == 0) {
        --position;
        rest = rest * 2 + (sum[position >> 5] >> (position & 31) & 1);
        const bool fits = rest >= uint64_t(count);
        integer = integer * 2 + fits;
        rest -= fits ? count : 0;
      }
    }
    rest |= sum[position >> 5] & ((uint32_t(1) << (position & 31)) - 1);
    const bool inexact = rest != 0 || sum.bottom < position >> 5;
    return format.round(integer | inexact, position + Lowest) | (sum.negative ? format.sign() : 0);
  }

 private:
  // A GPU keeps an array in registers only if every index is a constant.
  static constexpr bool kInRegisters = kOnGpu && kLimbs <= 10;

  template <class Visitor>
  static EXACT_INLINE void each_limb(Visitor visit) {
    if constexpr (kLimbs <= 10) {
      EXACT_UNROLL
      for (int i = 0; i < kLimbs; ++i) visit(i);
    } else {
      EXACT_KEEP_LOOP
      for (int i = 0; i < kLimbs; ++i) visit(i);
    }
  }

  // No limb but the last exceeds (additions_ + 1) 2^55, so two sums can always be merged.
  EXACT_INLINE void note_additions(uint32_t count) {
    if ((additions_ += count) < 120) return;
    additions_ = 0;
    each_limb([&](int i) {
      if (i == kLimbs - 1) return;
      limbs_[i + 1] += limbs_[i] >> 32;
      limbs_[i] &= 0xffffffff;
    });
  }

  uint32_t additions_ = 0;
  int64_t limbs_[kLimbs] = {};
};

template <class F>
inline constexpr int kLowestExponent = sizeof(F) == 4 ? -149 : -1074;

// For terms of the compute type F.
template <class F>
using LongSum = FixedSum<kLowestExponent<F>, Format<F>::kBias + 1>;

template <class Sum>
EXACT_RARE void store_exact(Sum sum, int64_t count, DType dtype, void* to) {
  const FloatFields format = FloatFields::of(dtype);
  format.store(sum.rounded(count, format), to);
}

// Stores addend + factor * sum.
template <class F>
EXACT_RARE void store_scaled(LongSum<F> sum, F factor, F addend, DType dtype, void* to) {
  if (factor == 1) {
    sum.add(addend);
    return store_exact(sum, 1, dtype, to);
  }
  FixedSum<2 * kLowestExponent<F>, 2 * Format<F>::kBias + 192> total;
  total.add(addend);
  const auto digits = sum.digits();
  if (sum.special || !is_finite(factor)) {
    const F sign = digits.top < 0 ? 0 : digits.negative ? -1 : 1;
    const uint64_t special = sum.rounded(1, FloatFields::of(kDTypeOf<F>));
    total.add(factor * (sum.special ? bit_cast<F>(typename Format<F>::Bits(special)) : sign));
  } else {
    const Decomposed parts = Decomposed::of(bits_of(libm::fabs(factor)));
    const int sign = digits.negative != (factor < 0) ? -1 : 1;
    for (int i = digits.top; i >= 0 && i >= digits.bottom; --i) {
      for (int shift = 0; shift < Format<F>::kPrecision; shift += 20) {
        total.add(sign * (parts.significand >> shift & 0xfffff) * digits[i],
                  kLowestExponent<F> + 32 * i + parts.exponent + shift);
      }
    }
  }
  store_exact(total, 1, dtype, to);
}

}  // namespace exact
