// Sums in float64, each with a bound on its error that is zero if the sum is known to be exact.
//
// A bound alone cannot settle a tie or a zero, and ordinary data is full of both. But additions are
// exact, in any order, if all terms are multiples of some q and their magnitudes add up to at most
// 2^53 q. Otherwise a term that passes through d additions gains at most a relative d 2^-53, to
// first order; the bounds take twice that.
#pragma once

#include "../formats.h"
#include "../two_sum.h"

namespace exact {

// The significant bits of a stored type.
template <class T>
inline constexpr int kPrecisionOf = std::is_same_v<T, BFloat16> ? 8
                                    : std::is_same_v<T, Half>   ? 11
                                                                : Format<Compute<T>>::kPrecision;

// The real sum is within `error` of high + low, but for the roundings of `error` itself, which a
// factor of 2 covers. Float32 terms cannot overflow it, so with those a `high` that is not finite
// is the result. The other two are then meaningless.
struct Estimate {
  double high = 0, low = 0, error = 0;

  EXACT_INLINE void add(double term) {
    auto sum = two_sum(high, term);
    high = sum.sum;
    add_to_low(sum.error);
  }

  EXACT_INLINE void merge(Estimate other) {
    add(other.high);
    add_to_low(other.low);
    error += other.error;
  }

  EXACT_INLINE Estimate times(double factor) const {
    Estimate product{high * factor, 0, with_underflow(error * libm::fabs(factor), error)};
    const double low_product = low * factor;
    product.low = libm::fma(high, factor, -product.high);
    product.add_to_low(low_product);
    product.add_to_low(libm::fma(low, factor, -low_product));
    // The rounding error of a tiny product is itself rounded.
    const bool is_tiny = ((high != 0) & (libm::fabs(product.high) < 0x1p-960)) |
                         ((low != 0) & (libm::fabs(low_product) < 0x1p-960));
    product.error += (is_tiny & (factor != 0)) ? 0x1p-1072 : 0;
    return product;
  }

  // By a whole number below 2^53, which makes both remainders exact.
  EXACT_INLINE Estimate over(double count) const {
    const double quotient = high / count;
    auto rest = two_sum(libm::fma(-quotient, count, high), low);
    const double correction = rest.sum / count;
    const double left =
        error + libm::fabs(rest.error) + libm::fabs(libm::fma(-correction, count, rest.sum));
    return {quotient, correction, with_underflow(left / count, left)};
  }

 private:
  EXACT_INLINE void add_to_low(double term) {
    auto sum = two_sum(low, term);
    low = sum.sum;
    error += libm::fabs(sum.error);
  }

  static EXACT_INLINE double with_underflow(double scaled, double error) {
    return scaled + (error != 0 ? 0x1p-1074 : 0);
  }
};

// What the bounds need to know of some float32 terms.
struct Magnitudes {
  // Up to this depth of additions, `total` is short by less than an eighth.
  static constexpr int64_t kMaxDepth = 1 << 20;

  float total = 0;
  uint32_t least = ~0u;  // key() of the least term that is not zero

  static EXACT_INLINE uint32_t key(uint32_t bits) { return bits * 2 - 1; }

  EXACT_INLINE void add(float term) { merge({libm::fabs(term), key(bits_of(term))}); }

  EXACT_INLINE void merge(Magnitudes other) {
    total += other.total;
    least = other.least < least ? other.least : least;
  }

  // The finite ones of `count` terms add up to no more.
  EXACT_INLINE double bound(double count) const {
    return total <= FLT_MAX ? double(total) * 1.125 : count * 0x1p128;
  }

  // Multiples of the terms' last bit add exactly up to here.
  EXACT_INLINE double exact_limit(int precision) const {
    return power_of_two<double>(int(least >> 24) - 126 - precision + 53);
  }

  // The error of a sum of such multiples, whose magnitudes add up to at most `bound`.
  EXACT_INLINE double error(double bound, double depth, int precision) const {
    return bound <= exact_limit(precision) ? 0 : depth * 0x1p-52 * bound;
  }
};

// Float32 terms, added in float64 in any order.
struct PlainSum {
  double sum = 0;
  Magnitudes magnitudes;

  EXACT_INLINE void add(float term) {
    sum += double(term);
    magnitudes.add(term);
  }

  EXACT_INLINE void merge(PlainSum other) {
    sum += other.sum;
    magnitudes.merge(other.magnitudes);
  }

  // No term has passed through more than `depth` additions, or has more than `precision` bits.
  EXACT_INLINE Estimate estimate(double count, double depth, int precision) const {
    const double error = magnitudes.error(magnitudes.bound(count), depth, precision);
    return {sum, 0, depth <= Magnitudes::kMaxDepth ? error : DBL_MAX};
  }
};

// Float32 terms of a wider range, whose magnitudes add up to at most a known `bound`. Adding 4
// bound rounds a term to a multiple of 2^-52 bound or more, and those high parts add exactly. What
// is left of the term is exact too, and below 2^-50 bound.
struct SplitSum {
  double high = 0, low = 0;

  EXACT_INLINE void add(double term, double bound) { add(high, low, term, bound); }

  // For vectors too.
  template <class Real>
  static EXACT_INLINE void add(Real& high, Real& low, const Real& term, double bound) {
    const Real high_part = (4 * bound + term) - 4 * bound;
    high += high_part;
    low += term - high_part;
  }

  EXACT_INLINE Estimate estimate(Magnitudes magnitudes, double count, int precision) const {
    const double low_bound = count * 0x1p-50 * magnitudes.bound(count);
    return {high, low, magnitudes.error(low_bound, count, precision)};
  }
};

// Where a run of prefix sums starts. Adding the terms to `value` one by one, in float64, keeps it
// within `error` of each prefix sum, with room for the rounding of value ± error.
struct PrefixStart {
  double value, error;

  EXACT_INLINE PrefixStart(Estimate before, Magnitudes terms, double count, int precision) {
    auto start = two_sum(before.high, before.low);
    const double size = libm::fabs(start.sum), bound = size + terms.bound(count);
    const uint64_t bits = bits_of(size);
    const double without_last_bit =
        bits & Format<double>::kFraction ? bit_cast<double>(bits & (bits - 1)) : 0;
    const bool is_exact = before.error == 0 && start.error == 0 &&
                          bound < terms.exact_limit(precision) &&
                          (size == 0 || bound < (size - without_last_bit) * 0x1p53);
    value = is_finite(before.high) ? start.sum : before.high;
    error = is_exact || !is_finite(value) ? 0 : 2 * before.error + (count + 2) * 0x1p-52 * bound;
  }
};

}  // namespace exact
