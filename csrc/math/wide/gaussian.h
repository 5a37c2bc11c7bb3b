// The error function, its relatives and their inverses.
#pragma once

#include "exponentials.h"

namespace exact::wide {

// e^(a^2) erfc(a), for a ≥ 0.
EXACT_SHARED Pair scaled_tail(Pair a) {
  if (a.high > 0x1p900) return rounded(scaled(kErfSlope, 0x1p-201) / scaled(a, 0x1p-200));
  return kErfcx((a - 4) / (a + 4)) / (a + 0.5);
}

// factor erfc(a), given a^2.
EXACT_SHARED Pair times_tail(double factor, Pair a, Pair square) {
  return Power::of_e(-square).times(scaled_tail(a) * factor);
}

// factor Phi(-a), for a ≥ 0.
EXACT_INLINE Pair times_normal_tail(double factor, double a) {
  a = at_most(a, 45);
  return times_tail(factor / 2, kRoot2 * (a / 2), exact_product(a, a / 2));
}

EXACT_INLINE Pair erfc(double x) {
  const double a = at_most(magnitude(x), 30);
  const Pair tail = times_tail(1, a, exact_product(a, a));
  return x < 0 ? 2 - tail : tail;
}

EXACT_INLINE Pair near_erf(double x) {
  if (magnitude(x) < 0x1p-900) return rounded(kErfSlope * (x * 0x1p200)) * 0x1p-200;
  return kErf(exact_product(x, x)) * x;
}

EXACT_INLINE Pair erf(double x) {
  return magnitude(x) < 0.75 ? near_erf(x) : flip_sign(1 - erfc(magnitude(x)), x);
}

EXACT_INLINE Pair erfcx(double x) {
  const Pair tail = scaled_tail(magnitude(x));
  if (!(x < 0)) return x == kInfinity ? 0 : tail;
  const Pair twice = Power::of_e(exact_product(x, x)).times(2);
  return is_finite(twice.high) ? twice - tail : twice;
}

EXACT_INLINE Pair gelu(double x) {
  const Pair tail = times_normal_tail(-magnitude(x), magnitude(x));
  return or_limit(x, x < 0 ? tail : tail + x);
}

EXACT_INLINE Pair log_ndtr(double x) {
  if (x < -0x1p500) return -x * (x / 2);
  if (x < 0) return log_of(scaled(scaled_tail(kRoot2 * (-x / 2)), 0.5)) - exact_product(x, x / 2);
  const Pair tail = times_normal_tail(1, x);
  return tail.high < 0x1p-36 ? -loose_sum(tail, tail.high * tail.high / 2) : log_of(1 - tail);
}

// The x at which erf is y and erfc is `rest`. The smaller of those must be exact. Each first guess
// has 8 bits, and each of Halley's steps triples them.
EXACT_SHARED Pair inverse_erf(double y, double rest) {
  if (!(rest > 0)) return rest == 0 ? kInfinity : kNan;
  Pair x;
  if (y <= 0.5) {
    if (y < kTiny) return scaled(normalised(y * 0x1p200 / kErfSlope), 0x1p-200);
    x = y * (0.8862269 + y * y * (0.2320137 + y * y * 0.155));
    EXACT_KEEP_LOOP
    for (int i = 0; i < 2; ++i) {
      const double slope = kErfSlope.high * exp(-x.high * x.high).high;
      const double step = (y - near_erf(x.high)).high / slope;
      x = exact_sum(x.high, step / (1 - x.high * step));
    }
    return x;
  }
  const Pair wanted = log_of(rest);
  const double logarithm = wanted.high + log_of(1 + y).high, middle = 4.33 + logarithm / 2;
  x = libm::sqrt(libm::sqrt(middle * middle - logarithm / 0.147) - middle);  // Winitzki's
  EXACT_KEEP_LOOP
  for (int i = 0; i < 2; ++i) {
    const Pair tail = scaled_tail(x.high);
    const double slope = kErfSlope.high / tail.high;
    const double step = (log_of(tail) - exact_product(x.high, x.high) - wanted).high / slope;
    x = exact_sum(x.high, step / (1 + step * (slope / 2 - x.high)));
  }
  return x;
}

EXACT_INLINE Pair erfinv(double y) {
  return flip_sign(inverse_erf(magnitude(y), 1 - magnitude(y)), y);
}

EXACT_INLINE Pair ndtri(double p) {
  const double rest = 2 * (p < 0.5 ? p : 1 - p);
  return flip_sign(inverse_erf(1 - rest, rest) * kRoot2, p - 0.5);
}

}  // namespace exact::wide
