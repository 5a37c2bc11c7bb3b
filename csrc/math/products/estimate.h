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

// Of a row or a column: its norm is at most `norm`, and its elements are multiples of `quantum`.
struct alignas(16) LineScale {
  double norm, quantum;
};

struct LineSummary {
  double squares = 0;
  uint32_t least = ~0u;  // as in Magnitudes
  uint32_t bits = 0;     // of all elements together

  EXACT_INLINE void add(float element, double widened) {
    const uint32_t key = Magnitudes::key(bits_of(element));
    squares = libm::fma(widened, widened, squares);
    least = key < least ? key : least;
    bits |= bits_of(element);
  }

  EXACT_INLINE void merge(LineSummary other) {
    squares += other.squares;
    least = other.least < least ? other.least : least;
    bits |= other.bits;
  }

  EXACT_INLINE LineScale scale() const {
    const uint32_t significands = bits | 1 << 23, field = (least + 1) >> 24;
    const double last_bit = significands & (0 - significands);
    return {libm::sqrt(squares) * kBoundSlack,
            power_of_two<double>(int(field ? field : 1) - 150) * last_bit};
  }
};

// The real value is within `error` of `value`, even after the rounding of value ± error. The error
// is finite, and zero if the value is not.
struct alignas(16) Bounded {
  double value, error;

  // `magnitude` is at least sum |a b|, and `quantum` divides every term. Rounding value ± error
  // counts as one more addition.
  static EXACT_INLINE Bounded of(double value, double magnitude, double quantum, double depth) {
    const bool rounds = (magnitude > 0x1p53 * quantum) & is_finite(value);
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

  // `hides`: some factors take no part, so a value that is not finite proves nothing.
  template <class T>
  EXACT_INLINE Quick<float> rounded(bool hides) const {
    const Quick<float> quick = round_interval<T>(value, error);
    return {quick.value, bool(quick.holds & (!hides | is_finite(value)))};
  }
};

// The float64 paths do without the norms, and add up sum |a b| itself, for a tile of results of
// which more than one in this many stay open. That is how sparse operands get their zeros.
inline constexpr int kResultsForEachRepair = 64;

}  // namespace exact
