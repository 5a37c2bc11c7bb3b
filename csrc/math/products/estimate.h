// A dot product in float64, with a bound on its error that is zero if it is known to be exact.
//
// The product of two float32 values has 48 bits and lies between 2^-298 and 2^256, so float64 holds
// it exactly, and no sum of such products overflows or underflows. Only the additions round. If no
// term passes through more than d of them, in whatever order, they lose at most
//
//   ((1 + 2^-53)^d - 1) sum |a b|  <  (1 + 2^-12) d 2^-53 sum |a b|        for d < 2^40,
//
// and sum |a b| is at most the product of the lines' norms (Cauchy and Schwarz). They lose nothing
// if all terms are multiples of some q and sum |a b| is at most 2^53 q, as every partial sum is
// then a float64. That settles the ties and zeros of integer-valued data, which no bound could.
//
// An estimate that is not finite is the result: it arose from an infinite or NaN factor, and IEEE
// addition combines those alike in any order.
#pragma once

#include "../sums/rounding.h"

namespace exact {

// Covers the factor 1 + 2^-12 above, and the same for a sum of squares or of magnitudes that was
// itself added up in float64.
inline constexpr double kBoundSlack = 1 + 0x1p-10;

// Of a row or a column: its norm is at most `norm`, and its elements are multiples of
// 2^last_bit.
struct alignas(16) LineScale {
  double norm;
  int last_bit;
};

struct LineSummary {
  // Float64 would compete with the tensor cores. Rounded up, float32 gives a bound too, though a
  // useless one for elements beyond 2^±63.
#ifdef __CUDA_ARCH__
  float squares = 0;
#else
  double squares = 0;
#endif
  uint32_t least = ~0u;  // as in Magnitudes
  uint32_t bits = 0;     // of all elements together

  EXACT_INLINE void add(float element) {
    add_product(element, element);
    add_bits(Magnitudes::key(bits_of(element)), bits_of(element));
  }

  EXACT_INLINE void merge(LineSummary other) {
    add_product(other.squares, 1);
    add_bits(other.least, other.bits);
  }

  EXACT_INLINE LineScale scale() const {
    const uint32_t significands = bits | 1 << 23, field = (least + 1) >> 24;
    const int zeros = 63 - leading_zeros(significands & (0 - significands));
    const double norm = libm::sqrt(squares);
    return {norm < 0x1p160 ? norm * kBoundSlack : 0x1p160, int(field ? field : 1) - 150 + zeros};
  }

 private:
  EXACT_INLINE void add_product(decltype(squares) a, decltype(squares) b) {
#ifdef __CUDA_ARCH__
    squares = __fmaf_ru(a, b, squares);
#else
    squares += a * b;
#endif
  }

  EXACT_INLINE void add_bits(uint32_t key, uint32_t own) {
    least = key < least ? key : least;
    bits |= own;
  }
};

// The real value is within `error` of `value`, even after the rounding of value ± error. The error
// is finite, and zero if the value is not.
struct alignas(16) Bounded {
  double value, error;

  // `magnitude` is at least sum |a b|, and 2^last_bit divides every term. Rounding value ± error
  // counts as one more addition.
  static EXACT_INLINE Bounded of(double value, double magnitude, int last_bit, double depth) {
    const bool rounds = (exponent_of(magnitude) >= last_bit + 53) & (exponent_of(value) < 1024);
    return {value, rounds ? (depth + 2) * 0x1p-53 * magnitude : 0};
  }

  static EXACT_INLINE Bounded of(Estimate sum) {
    if (!is_finite(sum.high)) return {sum.high, 0};
    return Bounded{sum.high, 2 * sum.error}.plus(sum.low);
  }

  EXACT_INLINE Bounded plus(double addend) const {
    const auto sum = two_sum(value, addend);
    const bool rounds = ((error != 0) | (sum.error != 0)) & is_finite(sum.sum);
    return {sum.sum, rounds ? error * kBoundSlack + 0x1p-51 * libm::fabs(sum.sum) : 0};
  }

  // Whether it gives one T if it is rounded to float32, and then multiplied in float32 by about
  // `factor`. Those steps lose less than 2^-22, or a subnormal's last bit each.
  template <class T>
  EXACT_INLINE bool is_settled_for(double factor) const {
    const double scaled = value * factor, size = libm::fabs(factor);
    const double slack = error * size + 0x1p-22 * libm::fabs(scaled) + 0x1p-148 * (1 + size);
    return exponent_of(value) < 126 && is_finite(scaled) && round_interval<T>(scaled, slack).holds;
  }

  // `hides`: some factors take no part, so a value that is not finite proves nothing.
  template <class T>
  EXACT_INLINE Quick<float> rounded(bool hides) const {
    const Quick<float> quick = round_interval<T>(value, error);
    return {quick.value, bool(quick.holds & (!hides | (exponent_of(value) < 1024)))};
  }

 private:
  // Comparing integers leaves the float64 units to the tensor cores.
  static EXACT_INLINE int exponent_of(double x) { return int(bits_of(x) >> 52 & 0x7ff) - 1023; }
};

// The float64 paths do without the norms, and add up sum |a b| itself, for a tile of results of
// which more than one in this many stay open. That is how sparse operands get their zeros.
inline constexpr int kResultsForEachRepair = 64;

// Where the terms cancel, as for orthogonal lines, a tile takes a *finer product*. Each element is
// split into a high part, which is a multiple of its line's grid, and the low rest. A line's norm
// is below 2^26 grids, so the high parts multiply and add exactly. The other terms, low by whole
// and high by low, are then all that rounds, and their magnitudes add up to less than `rest`.
struct LineGrid {
  enum Part { kWhole, kHigh, kLow };

  float grid, inverse;

  // Other lines may overflow, or are not finite.
  static EXACT_INLINE bool suits(double norm) { return norm < 0x1p100; }

  static EXACT_INLINE LineGrid of(double norm) {
    const int field = bits_of(norm) >> 52, exponent = (field < 923 ? -100 : field - 1023) - 25;
    return {power_of_two<float>(exponent), power_of_two<float>(-exponent)};
  }

  EXACT_INLINE float part(float x, Part which) const {
    const float scaled = libm::fabs(x) * inverse;
    const float high =
        flip_sign((scaled < 0x1p23f ? (scaled + 0x1p23f) - 0x1p23f : scaled) * grid, x);
    return which == kWhole ? x : which == kHigh ? high : x - high;
  }

  // The low parts have a norm of at most half a grid times the root of the terms, which are fewer
  // than 2^34.
  static EXACT_INLINE double rest(LineGrid a, LineGrid b, double root_of_terms) {
    return 0x1.01p26 * root_of_terms * a.grid * b.grid;
  }

  // From the sum of all parts, whose last addition `has_rounded` or not.
  static EXACT_INLINE Bounded total(double sum, bool has_rounded, double rest, int last_bit,
                                    double depth) {
    const double error = Bounded::of(sum, rest, last_bit, 2 * depth).error;
    return {sum, ((error != 0) | has_rounded) ? error + 0x1p-51 * libm::fabs(sum) : 0};
  }
};

// It pays if more than one result in this many is open.
inline constexpr int kResultsForFinerProduct = 16;

}  // namespace exact
