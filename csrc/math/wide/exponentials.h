// Exponentials, logarithms, and the functions that are made of them. None has a branch.
#pragma once

#include "coefficients.h"

namespace exact::wide {

// Below this, an odd function is its first term.
inline constexpr double kTiny = 0x1p-40;

// For a whole k within ±1022.
EXACT_INLINE double two_to(double k) {
  return bit_cast<double>(bits_of(k + (0x1.8p52 + 1023)) << 52);
}

// 2^k (1 + rest).
struct Power {
  double k;
  Pair rest;

  static EXACT_INLINE Power of_2(Pair t) {
    const double high = within(t.high, 2040), k = nearest_integer(high);
    Pair r = exact_sum(high - k, high == t.high ? t.low : 0);
    return {k, r * kExp2(r)};
  }

  static EXACT_INLINE Power of_e(Pair x) { return of_2(x * kLog2OfE); }

  // It overflows or underflows only if the product does.
  EXACT_INLINE Pair times(Pair factor) const {
    const double half = nearest_integer(k * 0.5);
    return scaled(scaled(normalised(loose_sum(rest, 1) * factor), two_to(half)), two_to(k - half));
  }

  EXACT_INLINE Pair value() const { return times(1); }

  // For a k within ±1022.
  EXACT_INLINE Pair minus_one() const { return scaled(rest, two_to(k)) + exact_sum(two_to(k), -1); }
};

EXACT_INLINE Pair exp(double x) { return Power::of_e(x).value(); }
EXACT_INLINE Pair exp2(double x) { return Power::of_2(x).value(); }

EXACT_INLINE Pair expm1(double x) {
  Power power = Power::of_e(x < -100 ? -100 : x);
  return select(magnitude(x) < 0x1p-80, x, select(x > 100, power.value(), power.minus_one()));
}

EXACT_INLINE Pair sinh(double x) {
  Power power = Power::of_e(magnitude(x));
  Pair e = power.minus_one(), near = scaled(e + e / (e + 1), 0.5);
  return select(magnitude(x) < kTiny, x,
                flip_sign(select(magnitude(x) > 40, power.times(0.5), near), x));
}

EXACT_INLINE Pair cosh(double x) {
  Pair half = Power::of_e(magnitude(x)).times(0.5);
  return select(magnitude(x) > 40, half, half + 0.25 / half);
}

EXACT_INLINE Pair tanh(double x) {
  Pair e = Power::of_e(2 * at_most(magnitude(x), 40)).minus_one();
  return select(magnitude(x) < kTiny, x, flip_sign(e / (e + 2), x));
}

// factor / (1 + e^-t).
EXACT_INLINE Pair times_sigmoid(double factor, Pair t) {
  Power power = Power::of_e(select(t.high < 0, t, -t));
  Pair share = factor / (power.value() + 1);
  return select(t.high < 0, power.times(share), share);
}

EXACT_INLINE Pair sigmoid(double x) { return times_sigmoid(1, x); }

// For an activation that is x times a step from 0 to 1, with a result for -1000 < x < 100.
EXACT_INLINE Pair or_limit(double x, Pair result) {
  return select(x > 100, x, select(magnitude(x) < 0x1p-80, x / 2, select(x < -1000, -0.0, result)));
}

EXACT_INLINE Pair silu(double x) { return or_limit(x, times_sigmoid(x, x)); }

EXACT_INLINE Pair gelu_tanh(double x) {
  return or_limit(x, times_sigmoid(x, (exact_product(x, x) * kGeluCubic + kGeluLinear) * x));
}

// For a u that is positive and finite.
template <bool IsFine = false>
EXACT_INLINE Pair log2_of(Pair u) {
  const double shift = u.high < 0x1p-900 ? 200 : u.high > 0x1p900 ? -200 : 0;
  u = scaled(u, two_to(shift));
  const uint64_t field = bits_of(u.high * 1.4142135623730951) >> 52;
  const double power = bit_cast<double>(field << 52);
  const double k = bit_cast<double>(field | bits_of(0x1p52)) - (0x1p52 + 1023) - shift;
  Pair s = exact_sum(u.high - power, u.low) / loose_sum(u, power);
  if constexpr (IsFine) return s * kFineLog2(s * s) + k;
  return s * kLog2(s * s) + k;
}

template <bool IsFine = false>
EXACT_SHARED Pair log_of(Pair u) {
  return log2_of<IsFine>(u) * kLn2;
}

EXACT_INLINE Pair or_special_logarithm(double u, Pair logarithm) {
  return select((u > 0) & (u < kInfinity), logarithm, u == 0 ? -kInfinity : u < 0 ? kNan : u);
}

EXACT_INLINE Pair log2(double x) { return or_special_logarithm(x, log2_of(x)); }
EXACT_INLINE Pair log(double x) { return or_special_logarithm(x, log2_of(x) * kLn2); }
EXACT_INLINE Pair log10(double x) { return or_special_logarithm(x, log2_of(x) * kLog10Of2); }

EXACT_INLINE Pair log1p(double x) {
  Pair logarithm = or_special_logarithm(1 + x, log2_of(exact_sum(1, x)) * kLn2);
  return select(magnitude(x) < 0x1p-80, x, logarithm);
}

// log(a + sqrt(square)), where `square` is a^2 ± 1.
EXACT_INLINE Pair log_with_root(double a, Pair square) {
  const bool is_far = a > 0x1p40;
  Pair logarithm = log2_of(select(is_far, a, root(square) + a)) + (is_far ? 1 : 0);
  return select(a == kInfinity, a, logarithm * kLn2);
}

EXACT_INLINE Pair asinh(double x) {
  Pair size = log_with_root(magnitude(x), exact_product(x, x) + 1);
  return select(magnitude(x) < kTiny, x, flip_sign(size, x));
}

EXACT_INLINE Pair acosh(double x) {
  return select(x < 1, kNan, log_with_root(x, exact_product(x, x) - 1));
}

EXACT_INLINE Pair atanh(double x) {
  const double a = magnitude(x);
  Pair size = log2_of(exact_sum(1, a) / exact_sum(1, -a)) * scaled(kLn2, 0.5);
  return select(a < kTiny, x, flip_sign(select(a < 1, size, a == 1 ? kInfinity : kNan), x));
}

// With C's special cases.
EXACT_INLINE Pair pow(double x, double y) {
  const double a = magnitude(x), b = magnitude(y);
  const auto is_whole = [](double z) { return (z >= 0x1p52) | ((z + 0x1p52) - 0x1p52 == z); };
  const bool is_odd = is_whole(b) & !is_whole(b / 2);
  Pair size = select(a == 1, y == y ? 1 : y, Power::of_2(log2(a) * y).value());
  size = select((x < 0) & (a < kInfinity) & !is_whole(b), kNan, size);
  return select((y == 0) | (x == 1), 1, flip_sign(size, is_odd ? x : 0));
}

}  // namespace exact::wide
