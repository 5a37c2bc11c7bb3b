// The fast product of bfloat16 lines, whose operands are rounded so that float32 cannot round.
//
// A line is cut into segments of 128 terms from its start; the last may be short.
//
// 1. For a segment that is not all zero, let t = floor(log2 max |x|), u = 2^(t - 7) and
//    S = sum of ceil(|x| / u)^2. Its quantum q is the least power of two with S u^2 < 2^24 q^2.
// 2. Each term is rounded to a multiple of q, ties to even.
// 3. p is the dot product of two such segments.
// 4. The grid G is 4 times the product of the two lines' largest quanta. The total is
//    G * sum of round(p / G), ties to even.
// 5. The total is rounded to float32, any bias is added in float32, and the sum is cast.
//
// Why any unit that accumulates in float32 gets the same p: the largest |x| / u is an integer from
// 128 to 255, so 2^14 <= S < 2^23, and u / 16 <= q <= u. So ceil(|x| / u) u is a multiple of q,
// and a rounded term is no larger than that. In units of its quantum, a rounded segment is thus a
// vector of integers with a squared norm below 2^24. By Cauchy and Schwarz, the sum of any subset
// of the products is an integer below 2^24 in units of the two quanta, which float32 holds. No
// addition rounds, whatever their order and however the unit would round. Rounding to a coarser
// grid adds no significant bit, so the terms are still bfloat16 values.
//
// Kernels scale the rounded terms by a power of two, so that nothing overflows or is subnormal.
// Below, a quantum is held as its exponent.
#pragma once

#include "formats.h"

namespace exact::fast {

inline constexpr int kSegment = 128;

// Real quanta lie from -144 to 120. These stand for zeros, and for an infinity or a NaN.
inline constexpr int kNotFinite = 200, kNoQuantum = -kNotFinite;

// A segment whose quantum is this far below its line's largest has |p| < G / 256, and so counts as
// 0. Any finer one is treated as if it were only this fine.
inline constexpr int kNegligible = -30;

// A rounded p / G is at most 2^22, so an int32 holds this many, and a carry of 23 bits.
inline constexpr int kSegmentsInInt32 = 509;

EXACT_INLINE int larger(int a, int b) { return a > b ? a : b; }
EXACT_INLINE int floor_log2(float positive) { return int(bits_of(positive) >> 23) - 127; }
EXACT_INLINE int64_t segments_in(int64_t terms) {
  return uint64_t(terms + kSegment - 1) / kSegment;
}

// A word holds two bfloat16 terms.
EXACT_INLINE float low_term(uint32_t word) { return bit_cast<float>(word << 16); }
EXACT_INLINE float high_term(uint32_t word) { return bit_cast<float>(word & 0xffff0000); }
EXACT_INLINE uint32_t word_of(float low, float high) {
#ifdef __CUDA_ARCH__
  return __byte_perm(bits_of(low), bits_of(high), 0x7632);
#else
  return bits_of(low) >> 16 | (bits_of(high) & 0xffff0000);
#endif
}

// a * b + c, where it does not matter whether the product is rounded.
EXACT_INLINE float scaled_plus(float a, float b, float c) {
  return kOnGpu ? libm::fma(a, b, c) : a * b + c;
}

// Step 1, once a segment's largest term is known.
class Gauge {
 public:
  // `largest` is the greatest of the terms' bits without their signs.
  explicit EXACT_INLINE Gauge(int largest) : largest_(largest) {
    top_ = largest >= 0x80 ? (largest >> 7) - 127 : floor_log2(float(largest | 1)) - 133;
    const int shift = top_ > 100 ? -16 : 0;  // exact even for the least bfloat16
    scale_ = power_of_two<float>(shift);
    bias_ = power_of_two<float>(top_ + 16 + shift);  // its last bit is worth u
  }

  EXACT_INLINE float scale() const { return scale_; }
  EXACT_INLINE float bias() const { return bias_; }
  EXACT_INLINE uint32_t square(float x) const { return square(x, scale_, bias_); }

  // ceil(|x| / u)^2, modulo 2^24. The bias's bits are a multiple of 2^23, so they drop out.
  static EXACT_INLINE uint32_t square(float x, float scale, float bias) {
#ifdef __CUDA_ARCH__
    const uint32_t bits = bits_of(__fmaf_ru(fabsf(x), scale, bias));
#else
    const float size = libm::fabs(x) * scale, sum = size + bias;
    const uint32_t bits = bits_of(sum) + (sum - bias < size);
#endif
    return bits * bits;
  }

  EXACT_INLINE int quantum(uint32_t sum_of_squares) const {
    const int spare_bits = 23 - floor_log2(float(int(sum_of_squares & 0xffffff)));
    const int quantum = top_ - 7 - (spare_bits >> 1);
    return largest_ == 0 ? kNoQuantum : largest_ >= 0x7f80 ? kNotFinite : quantum;
  }

 private:
  int largest_, top_;
  float scale_, bias_;
};

// Step 2. The result counts in a `unit` that is at least the quantum. 2^-unit may be out of
// float32's range, so it is applied in two halves.
class Rounder {
 public:
  EXACT_INLINE Rounder(int quantum, int unit) {
    const int fineness = larger(quantum - unit, kNegligible), half = unit >> 1;
    first_ = power_of_two<float>(half - unit), second_ = power_of_two<float>(-half);
    bias_ = kRoundingBias<float> * power_of_two<float>(fineness + half);
    minus_bias_ = -kRoundingBias<float> * power_of_two<float>(fineness);
  }

  // Its low 16 bits are round(x / q) as a signed integer.
  EXACT_INLINE float biased(float x) const { return scaled_plus(x, first_, bias_); }
  EXACT_INLINE float operator()(float x) const {
    return scaled_plus(biased(x), second_, minus_bias_);
  }
  EXACT_INLINE uint32_t both(uint32_t word) const {
    return word_of((*this)(low_term(word)), (*this)(high_term(word)));
  }

 private:
  float first_, second_, bias_, minus_bias_;
};

// Step 4. In units of the lines' largest quanta, G is 4, which is the last bit of this bias. So
// the sum's bits are kGridBits + round(p / G).
inline constexpr float kGridBias = 0x1.8p25f;
inline constexpr uint32_t kGridBits = 0x4c400000;
EXACT_INLINE uint32_t on_grid(float p) { return bits_of(p + kGridBias); }

// For a p that counts in its segments' own quanta: the factor that one of them contributes.
EXACT_INLINE float share_of(int quantum, int largest) {
  return power_of_two<float>(larger(quantum - largest, kNegligible));
}
EXACT_INLINE uint32_t on_grid(float p, float share) {
  return bits_of(scaled_plus(p, share, kGridBias));
}

// Step 5's rounding of G * sum, for any two lines.
template <class Sum>
EXACT_INLINE float rounded_total(Sum sum, int largest_a, int largest_b) {
  using Size = std::make_unsigned_t<Sum>;
  constexpr int kBits = 8 * sizeof(Sum);
  const int exponent = largest_a + largest_b + 2;
  const Size size = sum < 0 ? -sum : sum;
  const int excess = larger(40 - leading_zeros(size | 1), larger(-149 - exponent, 0));
  const int shift = excess < kBits ? excess : 0;
  const Size dropped = (Size(1) << shift) - 1, is_odd = size >> shift & dropped & 1;
  const uint32_t kept = excess < kBits ? (size + (dropped >> 1) + is_odd) >> shift : 0;
  const int scale = exponent + excess < 200 ? exponent + excess : 200;
  const float result =
      float(kept) * power_of_two<float>(scale >> 1) * power_of_two<float>(scale - (scale >> 1));
  const bool is_finite = (largest_a != kNotFinite) & (largest_b != kNotFinite);
  return is_finite ? (sum < 0 ? -result : result) : the_nan<float>();
}

// The same for an int32 sum and two usual lines is (float(sum) * scale_of(a)) * scale_of(b). The
// first product is exact. So is the second, unless it overflows as the real result does, or is
// subnormal. Then |sum| <= 2^24, as G >= 2^-150, so that this is the only rounding.
EXACT_INLINE bool is_usual(int largest) {
  return (uint32_t(largest + 76) <= 76 + 90) | (largest * largest == kNotFinite * kNotFinite);
}
EXACT_INLINE float scale_of(int largest) {
  return largest == kNotFinite ? the_nan<float>() : power_of_two<float>(larger(largest, -76) + 1);
}

}  // namespace exact::fast
