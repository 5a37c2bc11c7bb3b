// lgamma, digamma and Hurwitz's zeta function. Each has zeros on the negative axis, beside which
// the error is relative to the terms that cancel: 2^-96 for the first two, and 2^-62 for zeta.
#pragma once

#include "trigonometry.h"

namespace exact::wide {

// From here up, Stirling's series serve.
inline constexpr double kFar = 10;

EXACT_INLINE bool is_pole(double x) { return x <= 0 && x == libm::floor(x); }

// lgamma(1 + z), for a z from 0 to 1.
template <bool IsFine>
EXACT_INLINE Pair lgamma_of_1_plus(double z) {
  const Pair t = exact_sum(z, -0.5);
  return (IsFine ? kFineLogGamma(t) : kLogGamma(t)) * exact_sum(z, -1) * z;
}

template <bool IsFine = false>
EXACT_SHARED Pair positive_lgamma(double x) {
  const double z = x - libm::floor(x);
  Pair product = x < 1 || x >= kFar ? x : 1;
  for (double factor = z + 1; factor < x && x < kFar; ++factor) product = product * factor;
  const Pair logarithm = log_of<IsFine>(normalised(product));
  if (x < kFar) return lgamma_of_1_plus<IsFine>(z) + (x < 1 ? -logarithm : logarithm);
  if (x > 0x1p100) return (logarithm - 1) * x;
  const Pair inverse = 1 / Pair(x), square = inverse * inverse;
  const Pair rest = (IsFine ? kFineStirling(square) : kStirling(square)) * inverse;
  return logarithm * exact_sum(x, -0.5) - x + loose_sum(kLogRoot2Pi, rest);
}

// sin(pi (x + shift)), up to a sign that does not depend on the shift.
EXACT_SHARED Pair fine_sine(double x, double shift) {
  return HalfTurns::of(x - libm::trunc(x), shift).sine<true>();
}

EXACT_INLINE Pair lgamma(double x) {
  if (is_pole(x) || !is_finite(x)) return x == x ? kInfinity : x;
  if (x > -0x1p-80) return positive_lgamma(magnitude(x));
  const Pair sine = fine_sine(x, 0) * x;
  return log_of<true>(kPi / flip_sign(sine, sine.high)) - positive_lgamma<true>(-x);
}

template <bool IsFine = false>
EXACT_SHARED Pair positive_digamma(double x) {
  if (x >= kFar) {
    const Pair inverse = 1 / Pair(x), square = inverse * inverse;
    const Pair rest = (IsFine ? kFineFarDigamma(square) : kFarDigamma(square)) * square;
    return log_of<IsFine>(x) - loose_sum(scaled(inverse, 0.5), rest);
  }
  const double z = x - libm::floor(x);
  // Not the ints -1 and 0, of which DPC++ 2025.3 makes +1.0 and 0.0.
  Pair above = x < 1 ? -1.0 : 0.0, below = x < 1 ? x : 1;
  for (double term = z + 1; term < x; ++term)
    above = loose_sum(above * term, below), below = below * term;
  const Pair t = exact_sum(z, -0.5);
  const Pair from_zero = exact_sum(z, 1 - kDigammaZero[0]) - kDigammaZero[1] - kDigammaZero[2];
  return (IsFine ? kFineDigamma(t) : kDigamma(t)) * from_zero + above / below;
}

EXACT_INLINE Pair digamma(double x) {
  if (magnitude(x) < 0x1p-150) return -1 / x;
  if (is_pole(x) || !is_finite(x)) return x > 0 ? x : kNan;
  if (x > 0) return positive_digamma(x);
  return positive_digamma<true>(-x) - 1 / Pair(x) - kPi * fine_sine(x, 0.5) / fine_sine(x, 0);
}

// e^logarithm zeta(s, q), for s > 1 and q > 0, by Euler and Maclaurin. The terms are relative to
// the first. At most about 100 are added one by one.
EXACT_SHARED Pair times_zeta(Pair logarithm, double s, Pair q) {
  Pair sum = 0, term = 1, a = q;
  while (a.high < 16 + s && term.high > 0x1p-80) {
    sum = sum + term, a = a + 1;
    const Pair ratio = q / a;
    term = s == 2 ? ratio * ratio : Power::of_e(log_of(normalised(ratio)) * s).value();
  }
  if (term.high > 0x1p-80) {
    // Over a, which may be huge.
    Pair factor = s / a / a, rest = 1 / exact_sum(s, -1) + 0.5 / a;
    for (int j = 0; j < 15 && magnitude(factor.high) > 0x1p-900; ++j) {
      rest = rest + factor * kBernoulli[j];
      factor = factor * (exact_sum(s, 2 * j + 1) / a) * (exact_sum(s, 2 * j + 2) / a);
    }
    sum = sum / a + term * rest;
    logarithm = logarithm + log_of(a);
  }
  const Pair decay = log_of<true>(q) * s;
  return Power::of_e(is_finite(decay.high) ? logarithm - decay : -decay).times(sum);
}

// For a negative q, s is whole.
EXACT_INLINE Pair times_any_zeta(Pair logarithm, double s, double q) {
  if (q == kInfinity) return 0;
  const Pair fraction = exact_sum(q, -libm::floor(q));
  const double sign = s / 2 == libm::floor(s / 2) ? 1 : -1;
  Pair sum = 0;
  const int parts = q > 0 ? 1 : 3;
  EXACT_KEEP_LOOP
  for (int i = 0; i < parts; ++i) {
    const Pair start = q > 0 ? q : i == 0 ? fraction : i == 1 ? 1 - fraction : exact_sum(1, -q);
    const Pair part = scaled(times_zeta(logarithm, s, start), i == 0 ? 1 : i == 1 ? sign : -sign);
    if (!is_finite(part.high)) return part;
    sum = sum + part;
  }
  return sum;
}

// With torch's special cases.
EXACT_INLINE Pair zeta(double s, double q) {
  if (q != q) return q;
  if (s == 1 || (s > 1 && is_pole(q))) return kInfinity;
  if (!(s > 1) || (q < 0 && s != libm::floor(s))) return kNan;
  return times_any_zeta(0, at_most(s, 0x1p900), q);
}

// For a whole n ≥ 1.
EXACT_INLINE Pair polygamma(double n, double x) {
  if (x != x) return x;
  const Pair size = is_pole(x) ? kInfinity : times_any_zeta(positive_lgamma<true>(n + 1), n + 1, x);
  return n / 2 == libm::floor(n / 2) ? -size : size;
}

}  // namespace exact::wide
