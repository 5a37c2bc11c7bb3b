// How a gamma or a beta draw moves with a parameter if its quantile stays: -(dF / da) / density.
// These differentiate the series and continued fractions for F, in plain float64.
#pragma once

#include "gamma.h"

namespace exact::wide {

// A value with its derivative by the parameter.
struct Dual {
  double value, slope = 0;

  EXACT_INLINE Dual operator+(Dual b) const { return {value + b.value, slope + b.slope}; }
  EXACT_INLINE Dual operator+(double b) const { return {value + b, slope}; }
  EXACT_INLINE Dual operator*(double b) const { return {value * b, slope * b}; }
  EXACT_INLINE Dual operator*(Dual b) const {
    return {value * b.value, slope * b.value + value * b.slope};
  }
  EXACT_INLINE Dual inverse() const { return {1 / value, -slope / value / value}; }

  EXACT_INLINE bool counts_in(Dual sum) const {
    return magnitude(value) > 0x1p-56 * magnitude(sum.value) ||
           magnitude(slope) > 0x1p-56 * magnitude(sum.slope);
  }
};

// Enough for parameters up to 10^10. Beyond that the result is NaN.
inline constexpr int kMostSteps = 1 << 17;

// 1 / (below(0) + above(1) / (below(1) + ...)), by Steed's method.
template <class Above, class Below>
EXACT_INLINE Dual continued_fraction(Above above, Below below) {
  Dual ratio = below(0).inverse(), term = ratio, sum = ratio;
  for (int n = 1; term.counts_in(sum); ++n) {
    if (n == kMostSteps) return {kNan};
    const Dual own = above(n) * ratio;
    ratio = (below(n) + own).inverse();
    term = term * own * ratio * -1, sum = sum + term;
  }
  return sum;
}

EXACT_INLINE Pair gamma_slope(double a, double x) {
  if (!(a > 0 && x > 0 && is_finite(a + x))) return a > 0 && x == 0 ? 0 : kNan;
  if (a > 0x1p20 && magnitude(x - a) < a / 16) {
    // The first two terms of Temme's expansion, in x / a - 1.
    const double mu = (x - a) / a, middle = mu == 0 ? 1 : (log_of(x / Pair(a)) / mu).high;
    return x / a * (middle + (2 - mu) / (12 * a));
  }
  const Dual shape{a, 1};
  const Pair logarithm = log_of(x) - positive_digamma(a);
  if (x > a + 1) {
    const Dual fraction = continued_fraction([=](int n) { return (shape + -n) * n; },
                                             [=](int n) { return Dual{x - a + (2 * n + 1), -1}; });
    return x * (logarithm.high * fraction.value + fraction.slope);
  }
  Dual term{1}, sum{1};
  for (int n = 1; term.counts_in(sum); ++n)
    term = term * (shape + n).inverse() * x, sum = sum + term;
  return -x / a * ((logarithm - 1 / Pair(a)).high * sum.value + sum.slope);
}

// Over 1 - x, as torch has it, for a beta distribution with the parameters a and total - a.
EXACT_INLINE Pair dirichlet_slope(double x, double a, double total) {
  const double b = total - a;
  if (!(a > 0 && b >= 0 && x >= 0 && x <= 1 && is_finite(total))) return kNan;
  if (x == 0 || b == 0) return 0;
  x = at_most(x, 1 - 0x1p-53);
  // The fraction (DLMF 8.17.22) converges below the mean. Above it, the roles are swapped.
  const bool is_swapped = x * (total + 2) > a + 1;
  const Dual p = is_swapped ? Dual{b} : Dual{a, 1}, q = is_swapped ? Dual{a, 1} : Dual{b};
  const double y = is_swapped ? 1 - x : x;
  const auto above = [=](int n) {
    const int m = n / 2;
    const Dual own = n % 2 ? (p + m) * (p + q + m) * -y : (q + -m) * (m * y);
    return own * ((p + (n - 1)) * (p + n)).inverse();
  };
  const Dual fraction = continued_fraction(above, [](int) { return Dual{1}; });
  Pair logarithm = log_of(x) + positive_digamma(total) - positive_digamma(a);
  if (!is_swapped) logarithm = logarithm - 1 / Pair(a);
  return (is_swapped ? x : -x) / p.value * (logarithm.high * fraction.value + fraction.slope);
}

}  // namespace exact::wide
