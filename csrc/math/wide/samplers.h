// Gamma, Poisson and binomial draws. Each element has a Philox stream of its own, so that its
// rejections move no other. An attempt is accepted 7 times in 10 or more, and the 256th always.
#pragma once

#include "../random.h"
#include "gamma.h"

namespace exact::wide {

inline constexpr int kMostAttempts = 256;

class Uniforms {
 public:
  EXACT_INLINE explicit Uniforms(int64_t key) : key_(key) {}

  // In (0, 1).
  EXACT_SHARED double next() {
    return (double(uint64_t(Philox<int64_t>::quick(count_++, key_).value) >> 12) + 0.5) * 0x1p-52;
  }

  EXACT_INLINE double normal() {
    const double radius = libm::sqrt(-2 * log_of(next()).high);
    return radius * HalfTurns::of(2 * next(), 0).sine().high;
  }

 private:
  int64_t key_, count_ = 0;
};

// Marsaglia and Tsang (2000). It gives the draw's logarithm, as small shapes underflow.
EXACT_INLINE Pair log_of_gamma_draw(double shape, Uniforms& stream) {
  if (!(shape > 0 && is_finite(shape))) return shape == 0 ? -kInfinity : shape > 0 ? shape : kNan;
  const double boost = shape < 1 ? log_of(stream.next()).high / shape : 0;
  const double d = (shape < 1 ? shape + 1 : shape) - 1. / 3, c = 1 / (3 * libm::sqrt(d));
  Pair cube = 1;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const double z = stream.normal(), u = stream.next();
    const Pair v = exact_sum(1, c * z);
    if (v.high <= 0) continue;
    cube = normalised(v * v * v);
    if (u < 1 - 0.0331 * (z * z) * (z * z)) break;
    if (log_of(u).high < z * z / 2 + d * (1 - cube + log_of(cube)).high) break;
  }
  return is_finite(boost) ? log_of(cube * d) + boost : boost;
}

// The least k at which the probabilities add up to u. ratio(k) is that of k + 1 to that of k.
template <class Ratio>
EXACT_INLINE double inverted(double u, double of_zero, double most, Ratio ratio) {
  double k = 0;
  for (double own = of_zero; u > own && k < most && own > 0x1p-70; ++k) u -= own, own *= ratio(k);
  return k;
}

// Hörmann's transformed rejection (1993), whose hat has these constants.
struct Hat {
  double a, b, centre, height, sure;

  template <class LogProbability>
  EXACT_INLINE double draw(Uniforms& stream, double most, LogProbability log_probability) const {
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      const double u = stream.next() - 0.5, v = stream.next(), edge = 0.5 - magnitude(u);
      const double k = libm::floor((2 * a / edge + b) * u + centre);
      if (k < 0 || k > most) continue;
      if (edge >= 0.07 && v <= sure) return k;
      if (log_of(v * height / (a / (edge * edge) + b)).high <= log_probability(k).high) return k;
    }
    return libm::floor(centre);
  }
};

EXACT_INLINE double poisson_draw(double rate, Uniforms& stream) {
  if (!(rate >= 0 && rate < 0x1p100)) return rate > 0 ? rate : kNan;
  if (rate < 10)
    return inverted(stream.next(), exp(-rate).high, kInfinity,
                    [=](double k) { return rate / (k + 1); });
  const double b = 0.931 + 2.53 * libm::sqrt(rate);
  const Hat hat{-0.059 + 0.02483 * b, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4),
                0.9277 - 3.6224 / (b - 2)};
  return hat.draw(stream, kInfinity,
                  [=](double k) { return log_of(rate) * k - rate - positive_lgamma(k + 1); });
}

EXACT_INLINE double binomial_draw(double count, double probability, Uniforms& stream) {
  if (!is_finite(count + probability)) return kNan;
  const double n = count > 0 ? libm::floor(count) : 0;
  const double p = probability > 0.5 ? 1 - probability : probability, q = 1 - p;
  double drawn = 0;
  if (p > 0 && n * p < 10) {
    drawn = inverted(stream.next(), Power::of_e(log_of(exact_sum(1, -p)) * n).value().high, n,
                     [=](double k) { return (n - k) / (k + 1) * (p / q); });
  } else if (p > 0) {
    const double spread = libm::sqrt(n * p * q), b = 1.15 + 2.53 * spread;
    const double mode = libm::floor((n + 1) * p);
    const Hat hat{-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, (2.83 + 5.1 / b) * spread,
                  0.92 - 4.2 / b};
    drawn = hat.draw(stream, n, [=](double k) {
      Pair sum = log_of(p / exact_sum(1, -p)) * (k - mode);
      EXACT_KEEP_LOOP
      for (int i = 0; i < 4; ++i) {
        const double own = i < 2 ? mode : k;
        sum = sum + scaled(positive_lgamma((i % 2 ? n - own : own) + 1), i < 2 ? 1 : -1);
      }
      return sum;
    });
  }
  return probability > 0.5 ? n - drawn : drawn;
}

}  // namespace exact::wide
