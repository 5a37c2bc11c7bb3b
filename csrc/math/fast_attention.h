// The steps of fast attention that every back end takes alike. docs/fast_attention.md has the
// formula.
//
// Why no sum has an order:
// - Rounded lines multiply exactly, as in fast_product.h. A head of 256 terms is still one segment,
//   as 256 * 255^2 < 2^24. The left line counts in its quantum, and the right one's quantum lies
//   from 2^-100 to 2^92, so no partial sum overflows or is subnormal.
// - A query's tops are maxima. Given those, each weight and each value is an integer that depends
//   on its own key alone, and integers add exactly.
#pragma once

#include "fast_product.h"
#include "maxima.h"

namespace exact::fast {

inline constexpr int kLargestHead = 256;
// The backward pass's segments of keys and of queries.
inline constexpr int kTokens = 64;

// Bits of a bfloat16 without its sign: from 2^100 on, an element counts as not finite.
inline constexpr int kTooLarge = (127 + 100) << 7;
inline constexpr int kLeastExponent = -100, kLeastBits = (127 + kLeastExponent) << 7;

inline constexpr float kScoreToBits = 0x1.715476p0f;  // log2(e)

// The greatest magnitude among words of two bfloat16 terms.
struct Largest {
  uint32_t halves = 0;

  EXACT_INLINE void add(uint32_t word) { halves = larger_halves(halves, word & 0x7fff7fff); }
  EXACT_INLINE void merge(Largest other) { halves = larger_halves(halves, other.halves); }
  EXACT_INLINE int bits() const { return larger(halves & 0xffff, halves >> 16); }
};

// Step 1 of fast_product.h, which is shorter here, as the extremes are left out.
struct LineGauge {
  float bias;  // its last bit is worth u

  explicit EXACT_INLINE LineGauge(int largest)
      : bias(bit_cast<float>(uint32_t(larger(largest & 0x7f80, kLeastBits) + (16 << 7)) << 16)) {}

  EXACT_INLINE uint32_t square(float x) const { return Gauge::square(x, 1, bias); }
};

// Rounds a line of one segment.
struct LineRounder {
  float quantum, inverse;  // the quantum is NaN for a line that is not finite

  EXACT_INLINE LineRounder(int largest, uint32_t sum_of_squares) {
    const int spare_bits = 23 - floor_log2(float(int(sum_of_squares & 0xffffff)));
    const int field = larger((largest >> 7) - 7 - (spare_bits >> 1), kLeastBits >> 7);
    quantum = largest < kTooLarge ? bit_cast<float>(field << 23) : the_nan<float>();
    inverse = bit_cast<float>((254 - field) << 23);
  }

  // Its low 16 bits are round(x / quantum) as a signed integer.
  EXACT_INLINE float biased(float x) const { return scaled_plus(x, inverse, kRoundingBias<float>); }

  // Both terms of a word, in units of the quantum or else at their own size.
  template <bool InQuanta>
  EXACT_INLINE uint32_t both(uint32_t word) const {
    const float unit = InQuanta ? 1 : quantum, bias = -kRoundingBias<float> * unit;
    return word_of(scaled_plus(biased(low_term(word)), unit, bias),
                   scaled_plus(biased(high_term(word)), unit, bias));
  }
};

// The backward pass multiplies along the tokens, where a hidden one must not spoil the others.
EXACT_INLINE uint32_t zero_unless_finite(uint32_t term) {
  return int(term & 0x7fff) < kTooLarge ? term : 0;
}

// Turns one key's values into integers of at most 127 * 256.
struct ValueRounder {
  float exponent;  // infinite for values that are not finite
  float power, scale;

  explicit EXACT_INLINE ValueRounder(int largest) {
    const int field = largest < kTooLarge ? larger(largest + 1, kLeastBits) >> 7 : 127;
    exponent = largest < kTooLarge ? float(field - 127) : INFINITY;
    power = bit_cast<float>(field << 23), scale = bit_cast<float>((254 + 14 - field) << 23);
  }

  // The low 16 bits are the integer plus 128. So the second byte is its high digit, and the first
  // is its low digit plus 128. Both digits are signed.
  EXACT_INLINE uint32_t offset_digits(float value) const {
    return bits_of(scaled_plus(value, scale, kRoundingBias<float> + 128));
  }
};

EXACT_INLINE float scale_in_bits(float scale) { return scale * kScoreToBits; }

// A mask's entry in bits. Only -inf hides a key.
EXACT_INLINE float mask_in_bits(float added) {
  const float own = added * kScoreToBits;
  return own < -FLT_MAX ? -FLT_MAX : own;
}

// Passes over a NaN in b.
EXACT_INLINE float larger_number(float a, float b) {
  return kOnGpu ? libm::fmax(a, b) : b > a ? b : a;
}

// A float whose ceiling is ceil(score) - top + exponent, for integers `top` and `exponent`, if
// that is small enough to matter. Rounding up cannot pass an integer that float32 holds.
EXACT_INLINE float height_of(float score, float top, float exponent) {
#ifdef __CUDA_ARCH__
  return __fadd_ru(__fadd_ru(score, -top), exponent);
#else
  const float below = larger_number(-FLT_MAX, libm::ceil(score) - top);
  return score == -INFINITY ? score : below + exponent;
#endif
}

// Of one query, over some of its keys.
struct Tops {
  float score = -FLT_MAX;    // the greatest, rounded up. NaN if any is
  float height = -INFINITY;  // the greatest height_of, from that

  EXACT_INLINE void raise(float highest) {
    const float raised = larger_or_nan(score, libm::ceil(highest));
    height += larger_number(-FLT_MAX, score - raised), score = raised;
  }

  // Keeps `height` an integer, so that `raise` is exact.
  EXACT_INLINE void add_height(float own) { height = larger_number(height, libm::ceil(own)); }

  EXACT_INLINE void merge(Tops other) {
    raise(other.score), other.raise(score);
    height = larger_or_nan(height, other.height);
  }

  EXACT_INLINE bool is_nan() const { return !((score < INFINITY) & (height < INFINITY)); }
  EXACT_INLINE int exponent() const {
    return height > kLeastExponent && height <= 100 ? int(height) : kLeastExponent;
  }
};

// 2^(23 + score - top) within 0.00009, and 0 from 63.5 below the top. It is less than 2^(23 + k)
// wherever score - top is at most the integer k.
EXACT_INLINE float weight_of(float score, float top) {
  constexpr float kBias = kRoundingBias<float> + 64, kUnit = 0x1p70f;
  const float depth = saturated_fma(score, -0x1p-6f, top * 0x1p-6f);
  const float biased = scaled_plus(depth, -64, kBias);
  const float f = scaled_plus(depth, -64, kBias - biased);
  const float cubic = libm::fma(
      libm::fma(libm::fma(3616 * kUnit, f, 15900 * kUnit), f, 45434 * kUnit), f, 65531 * kUnit);
  return cubic * bit_cast<float>(bits_of(biased) << 23);
}

// The low 23 bits of these two are a weight that is rounded to an integer: for the denominator,
// and for the numerator with its key's `power` and its query's `unit`, which is 2^-exponent.
inline constexpr uint32_t kWeightBits = 0x4b000000;
EXACT_INLINE uint32_t biased_weight(float weight) { return bits_of(weight + 0x1p23f); }
EXACT_INLINE uint32_t biased_weight(float weight, float power, float unit) {
  return bits_of(scaled_plus(weight * power, unit, 0x1p23f));
}

// The numerator, from the sums of the digits' products by rising weight.
EXACT_INLINE int64_t sum_of_digits(int32_t low, int32_t middle, int32_t high) {
  return int64_t(high) * 65536 + int64_t(middle) * 256 + low;
}

// The last step of a query.
struct Quotient {
  float inverse, power;

  EXACT_INLINE Quotient(Tops tops, int64_t total, float share_kept)
      : inverse(tops.is_nan() ? the_nan<float>()
                : total == 0  ? 0
                              : 1 / (float(total) * share_kept)),
        power(power_of_two<float>(tops.exponent() - 6)) {}

  EXACT_INLINE float of(int64_t sum) const { return float(sum) * inverse * power; }
};

// What the kernels keep of a query. The forward pass needs only the first.
struct alignas(8) QueryFacts {
  float to_bits;        // what turns its product with a key into a score
  float top;            // Tops::score
  float inverse_total;  // NaN also if its gradient is not finite
  float of_gradient;    // that line's quantum, over the share that dropout keeps
  float along_result;   // the product of its result and its gradient
  float unused;

  EXACT_INLINE void describe(Tops tops, int64_t total) {
    top = tops.score;
    inverse_total = of_gradient != of_gradient ? of_gradient : Quotient(tops, total, 1).inverse;
  }

  EXACT_INLINE float probability(float score) const {
    return weight_of(score, top) * inverse_total;
  }
  // `product` is that of the query's gradient and the key's values.
  EXACT_INLINE float gradient_of_score(float probability, float product) const {
    return probability * libm::fma(product, of_gradient, -along_result);
  }
};

// Adding +0 keeps the sign of a zero from showing which segments were passed over.
EXACT_INLINE float finished_gradient(float sum, float factor) { return sum * factor + 0.0f; }

}  // namespace exact::fast
