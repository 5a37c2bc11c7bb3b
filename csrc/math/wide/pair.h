// The arithmetic of the wide functions, which give a real result as the sum of two doubles.
//
// That sum is within a relative 2^-62 of the result, unless a function says otherwise, so it rounds
// to a float64 within one ulp. Every step is an IEEE operation in a fixed order, which makes the
// bits the same everywhere. It also means that a change to a step changes results. That is why
// nothing here is shared with math/functions, whose steps are free to change.
#pragma once

#include "../functions/rounding.h"
#include "../two_sum.h"

// A GPU calls these, which keeps its kernels short. The CPU needs them inline, to compile them for
// each instruction set.
#if defined(__CUDACC__) || defined(SYCL_LANGUAGE_VERSION)
#define EXACT_SHARED EXACT_RARE
#else
#define EXACT_SHARED EXACT_INLINE
#endif

namespace exact::wide {

inline constexpr double kInfinity = __builtin_inf(), kNan = __builtin_nan("");

struct Pair {
  double high, low;

  Pair() = default;
  EXACT_INLINE constexpr Pair(double high, double low = 0) : high(high), low(low) {}
};

EXACT_INLINE double magnitude(double x) { return libm::fabs(x); }
EXACT_INLINE double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }  // below 2^51

// These leave a NaN as it is.
EXACT_INLINE double at_most(double x, double most) { return x > most ? most : x; }
EXACT_INLINE double within(double x, double limit) {
  return x < -limit ? -limit : at_most(x, limit);
}

EXACT_INLINE Pair select(bool which, Pair a, Pair b) {
  return {which ? a.high : b.high, which ? a.low : b.low};
}

EXACT_INLINE Pair exact_sum(double a, double b) {
  ExactSum<double> own = two_sum(a, b);
  return {own.sum, own.error};
}

EXACT_INLINE Pair exact_product(double a, double b) {
  const double product = a * b;
  return {product, libm::fma(a, b, -product)};
}

EXACT_INLINE Pair normalised(Pair a) { return exact_sum(a.high, a.low); }

// For a sum that cancels little, and so needs no normalising.
EXACT_INLINE Pair loose_sum(Pair a, Pair b) {
  Pair sum = exact_sum(a.high, b.high);
  return {sum.high, sum.low + (a.low + b.low)};
}

EXACT_INLINE Pair operator-(Pair a) { return {-a.high, -a.low}; }
EXACT_INLINE Pair operator+(Pair a, Pair b) { return normalised(loose_sum(a, b)); }
EXACT_INLINE Pair operator-(Pair a, Pair b) { return a + -b; }

EXACT_INLINE Pair operator*(Pair a, double b) {
  Pair product = exact_product(a.high, b);
  return {product.high, libm::fma(a.low, b, product.low)};
}

EXACT_INLINE Pair operator*(Pair a, Pair b) {
  Pair product = a * b.high;
  return {product.high, libm::fma(a.high, b.low, product.low)};
}

EXACT_INLINE Pair operator/(Pair a, Pair b) {
  const double quotient = a.high / b.high;
  const double rest = libm::fma(-quotient, b.high, a.high) + a.low;
  return {quotient, libm::fma(-quotient, b.low, rest) / b.high};
}

EXACT_INLINE Pair root(Pair a) {
  const double high = libm::sqrt(a.high);
  return {high, high == 0 ? 0 : (libm::fma(-high, high, a.high) + a.low) / (2 * high)};
}

// For a power of two.
EXACT_INLINE Pair scaled(Pair a, double factor) { return {a.high * factor, a.low * factor}; }
EXACT_INLINE Pair flip_sign(Pair a, double by) {
  return {exact::flip_sign(a.high, by), exact::flip_sign(a.low, by)};
}

template <int Pairs, int Doubles>
struct Polynomial {
  Pair first[Pairs];
  double last[Doubles];

  EXACT_INLINE Pair operator()(Pair x) const {
    double tail = last[Doubles - 1];
    EXACT_UNROLL
    for (int i = Doubles - 2; i >= 0; --i) tail = libm::fma(tail, x.high, last[i]);
    Pair sum = loose_sum(x * tail, first[Pairs - 1]);
    if constexpr (Pairs <= 8) {
      EXACT_UNROLL
      for (int i = Pairs - 2; i >= 0; --i) sum = loose_sum(sum * x, first[i]);
    } else {
      EXACT_KEEP_LOOP
      for (int i = Pairs - 2; i >= 0; --i) sum = loose_sum(sum * x, first[i]);
    }
    return sum;
  }
};

// The low part of an infinity means nothing, and a zero keeps its sign.
EXACT_INLINE double rounded(Pair a) {
  return (is_finite(a.high) & (a.low != 0)) ? a.high + a.low : a.high;
}

// The double whose last bit is set unless it is the pair, which any shorter format rounds alike.
EXACT_INLINE double rounded_to_odd(Pair a) {
  if (!is_finite(a.high) || a.low == 0) return a.high;
  a = normalised(a);
  if (a.low == 0) return a.high;
  return bit_cast<double>((bits_of(a.high) - ((a.low < 0) != (a.high < 0))) | 1);
}

}  // namespace exact::wide
