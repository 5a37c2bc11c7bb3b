// The circular functions and their inverses.
#pragma once

#include "exponentials.h"

namespace exact::wide {

// An angle as pi (k + r), with a whole k and r within ±1/2. `sign` is negative if k is odd.
struct HalfTurns {
  Pair r;
  double sign;

  template <bool IsFine = false>
  EXACT_INLINE Pair sine() const {
    if constexpr (IsFine) return flip_sign(r * kFineSine(r * r), sign);
    return flip_sign(r * kSine(r * r), sign);
  }

  // Of pi (t + shift), for a t below 2^51 and a shift of 0 or 1/2.
  static EXACT_INLINE HalfTurns of(Pair t, double shift) {
    const double biased = (t.high + shift) + 0x1.8p52;
    return {exact_sum(t.high, shift - (biased - 0x1.8p52)) + t.low,
            bit_cast<double>(bits_of(biased) << 63)};
  }

  // Of x + pi shift, for an x below kNear. No double has an r below 2^-63, and this is within
  // 2^-128 or a relative 2^-104.
  static constexpr double kNear = 0x1p30;
  static EXACT_INLINE HalfTurns of_near(double x, double shift) {
    Pair first = exact_product(x, kInversePi[0]), second = exact_product(x, kInversePi[1]);
    Pair middle = exact_sum(first.low, second.high);
    HalfTurns own = of({first.high, middle.high}, shift);
    own.r = own.r + (middle.low + libm::fma(x, kInversePi[2], second.low));
    return own;
  }

  // For any larger x, to 2^-138 (Payne and Hanek). The sum is modulo 2, with 191 bits after the
  // point.
  static EXACT_RARE HalfTurns of_far(double x, double shift) {
    constexpr int kWords = 6;
    const uint64_t significand = (bits_of(x) & Format<double>::kFraction) | uint64_t(1) << 52;
    const int start = int(bits_of(x) >> 52) - 1075 + 31;  // of the digits that matter
    uint64_t sum[kWords + 2] = {};
    sum[kWords - 1] = shift == 0 ? 1u << 30 : 1u << 31;
    for (int i = 0; i < kWords; ++i) {
      const uint32_t* from = kInversePiWords + start / 32 + kWords - 1 - i;
      const uint64_t word = uint32_t((uint64_t(from[0]) << 32 | from[1]) >> (32 - start % 32));
      const uint64_t low = word * uint32_t(significand);
      sum[i] += uint32_t(low), sum[i + 1] += (low >> 32) + word * (significand >> 32);
    }
    for (int i = 0; i < kWords; ++i) sum[i + 1] += sum[i] >> 32;
    Pair r = double(sum[kWords - 1] & 0x7fffffff) * 0x1p-31 - 0.5;
    for (int i = kWords - 2; i >= 0; --i) r = r + double(uint32_t(sum[i])) * two_to(32 * i - 191);
    return {r, sum[kWords - 1] >> 31 & 1 ? -1.0 : 1.0};
  }

  static EXACT_INLINE bool is_far(double x) { return (magnitude(x) >= kNear) & is_finite(x); }
};

// `IsFar` must be HalfTurns::is_far(x).
template <bool IsFar>
EXACT_INLINE Pair sinusoid(double x, double shift) {
  if constexpr (IsFar) return HalfTurns::of_far(magnitude(x), shift).sine();
  return HalfTurns::of_near(magnitude(x), shift).sine();
}

template <bool IsFar>
EXACT_INLINE Pair sin(double x) {
  return select(magnitude(x) < kTiny, x, flip_sign(sinusoid<IsFar>(x, 0), x));
}

template <bool IsFar>
EXACT_INLINE Pair cos(double x) {
  return sinusoid<IsFar>(x, 0.5);
}

template <bool IsFar>
EXACT_INLINE Pair tan(double x) {
  return select(magnitude(x) < kTiny, x, sin<IsFar>(x) / cos<IsFar>(x));
}

// Brings the larger of two magnitudes to where its square is far from overflow and underflow.
EXACT_INLINE double safe_scale(double a, double b) {
  const double larger = a > b ? a : b;
  return larger > 0x1p400 ? 0x1p-600 : larger < 0x1p-400 ? 0x1p600 : 1;
}

// Of the point (x, y), with C's special cases.
EXACT_INLINE Pair angle(Pair y, Pair x) {
  Pair a = flip_sign(y, y.high), b = flip_sign(x, x.high);
  const bool is_steep = a.high > b.high;
  Pair less = select(is_steep, b, a), more = select(is_steep, a, b);
  const double scale = safe_scale(a.high, b.high), rough = less.high / more.high;
  Pair t = select(rough < 0x1p-100, rough, scaled(less, scale) / scaled(more, scale));
  t = select((a.high == b.high) & (rough != rough), a.high == 0 ? 0 : 1, t);
  const bool is_turned = t.high > 0.41421356;
  t = select(is_turned, (t - 1) / (t + 1), t);
  Pair own = t * kAtan(t * t) + scaled(kPi, is_turned ? 0.25 : 0);
  own = select(is_steep, scaled(kPi, 0.5) - own, own);
  return flip_sign(select(exact::flip_sign(1.0, x.high) < 0, kPi - own, own), y.high);
}

EXACT_INLINE Pair other_side(double x) { return root(1 - exact_product(x, x)); }
EXACT_INLINE Pair asin(double x) { return angle(x, other_side(x)); }
EXACT_INLINE Pair acos(double x) { return angle(other_side(x), x); }
EXACT_INLINE Pair atan(double x) { return angle(x, 1); }
EXACT_INLINE Pair atan2(double y, double x) { return angle(y, x); }

EXACT_INLINE Pair hypot(double x, double y) {
  const double scale = safe_scale(magnitude(x), magnitude(y)), a = x * scale, b = y * scale;
  const double size = rounded(root(exact_product(a, a) + exact_product(b, b))) / scale;
  return ((magnitude(x) == kInfinity) | (magnitude(y) == kInfinity)) ? kInfinity : size;
}

}  // namespace exact::wide
