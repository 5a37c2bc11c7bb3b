// The regularised incomplete gamma functions. No loop takes more than about 11,000 steps.
#pragma once

#include "gamma.h"
#include "gaussian.h"

namespace exact::wide {

// One of the two, which is not near 1 unless it is the one that is wanted.
struct GammaTail {
  Pair value;
  bool is_upper;
};

// Temme's expansion (DLMF 8.12), for an a above 2^20.
EXACT_INLINE GammaTail tail_for_large_shape(double a, double x) {
  const Pair mu = exact_sum(x, -a) / a;
  if (!(magnitude(mu.high) < 0.05)) return {0, x > a};
  Pair series = 0;  // (mu - log(1 + mu)) / mu^2
  EXACT_KEEP_LOOP
  for (int k = 20; k >= 2; --k) series = 1 / Pair(k) - series * mu;
  const Pair square = series * mu * mu * a;
  const double eta = mu.high * libm::sqrt(2 * series.high);
  const double high_terms =
      1. / 2835 + eta * (-139. / 777600 + eta * (1. / 25515 - eta * 2.1855e-6));
  const double first = eta * (1. / 12 + eta * (-2. / 135 + eta * (1. / 864 + eta * high_terms)));
  const double second = -1. / 540 + eta * (-1. / 288 + eta * (1. / 378 - eta * 77. / 77760));
  const Pair rest =
      (-1 / Pair(3) + (first + (second + 25. / 6048 / a) / a)) / (root(scaled(kPi, 2)) * root(a));
  const Pair factor = scaled(scaled_tail(root(square)), 0.5) + (x > a ? rest : -rest);
  return {Power::of_e(-square).times(factor), x > a};
}

// For a < 1 and x < 1.5, where the lower one may be near 1.
EXACT_INLINE Pair upper_for_small_shape(double a, double x) {
  const double shift = a < 0x1p-800 ? 0x1p200 : 1;  // it is proportional to such an a
  a *= shift;
  Pair sum = 0, term = 1;
  EXACT_KEEP_LOOP
  for (int n = 1; n < 26; ++n) term = term * -x / n, sum = sum + term / exact_sum(a, n);
  const Pair less_one = Power::of_e(log_of(x) * a - lgamma_of_1_plus<false>(a)).minus_one();
  return scaled(-less_one - (less_one + 1) * sum * a, 1 / shift);
}

EXACT_INLINE GammaTail gamma_tail(double a, double x, bool wants_upper) {
  if (a > 0x1p20) return tail_for_large_shape(a, x);
  if (x > 0x1p30) return {0, true};
  const bool is_small = a < 1 && x < 1.5;
  if (is_small && wants_upper) return {upper_for_small_shape(a, x), true};
  const Pair logarithm = log_of<true>(x) * a - x - positive_lgamma<true>(a);
  Pair sum = 1;
  if (is_small || (x < a + 1 && a >= 1)) {
    Pair term = 1;
    for (int n = 1; term.high > 0x1p-76 * sum.high; ++n)
      term = term * x / exact_sum(a, n), sum = sum + term;
    return {Power::of_e(logarithm - log_of<true>(a)).times(sum), false};
  }
  // Legendre's continued fraction, as a sum of the differences of its convergents (Steed).
  Pair below = exact_sum(x, -a) + 1, ratio = 1 / below, term = sum = ratio;
  for (int n = 1; magnitude(term.high) > 0x1p-72 * sum.high; ++n) {
    const Pair above = exact_sum(a, -n) * double(n) * ratio;
    below = below + 2, ratio = 1 / (below + above);
    term = -term * above * ratio, sum = sum + term;
  }
  return {Power::of_e(logarithm).times(sum), true};
}

// With torch's special cases.
EXACT_SHARED Pair incomplete_gamma(double a, double x, bool is_upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == kInfinity))) return kNan;
  if (a == 0 || x == kInfinity) return !is_upper;
  if (x == 0 || a == kInfinity) return is_upper;
  const GammaTail tail = gamma_tail(a, x, is_upper);
  return tail.is_upper == is_upper ? tail.value : 1 - tail.value;
}

}  // namespace exact::wide
