// The floor, the integer part and the two remainders of a real quotient of floats.
//
// Let q be a / b rounded, and p the precision. Rounding is monotonic and every integer up to 2^p is
// representable, so for |q| < 2^p the floor of q is the floor of a / b or one more. The residual
// a - floor(q) b tells which: it is a multiple of the least subnormal, so one fma gets its sign.
#pragma once

#include "../op.h"

namespace exact::floats {

// Whether the quick result is correct. A zero divisor or an infinite dividend makes the residual
// NaN, and needs no slow path.
template <class F>
EXACT_INLINE bool is_settled(F quotient, F residual) {
  return (libm::fabs(quotient) < Format<F>::kIntegerLimit) | (residual != residual);
}

// a - n b, also for n = 0 and an infinite b.
template <class F>
EXACT_INLINE F residual(F a, F b, F n) {
  const F difference = libm::fma(-n, b, a);
  return n == 0 ? a : difference;
}

template <class F>
EXACT_INLINE Quick<F> quick_floor(F a, F b) {
  const F n = libm::floor(divide(a, b));
  const F step = flip_sign(residual(a, b, n), b) < 0 ? F(1) : F(0);
  // The added product is a zero with the quotient's sign, so its only effect is that inf // 2 gives
  // NaN.
  const F floor = libm::fma(a, libm::copysign(b == 0 ? F(1) : F(0), b), n - step);
  return {floor, bool(!(libm::fabs(floor) >= Format<F>::kIntegerLimit) | (b == 0))};
}

// From 2^p up, the midpoints between floats are integers. The floor rounds as the quotient does,
// unless it is the midpoint m below q: that is when a - m b < b, and a - m b is then exact.
template <class F>
EXACT_INLINE F slow_floor(F a, F b) {
  const F quotient = a / b;
  const F just_inside = bit_cast<F>(bits_of(quotient) - (quotient > 0 ? 1 : 0));
  const F half_gap =
      bit_cast<F>(bits_of(just_inside) & Format<F>::kExponent) / Format<F>::kIntegerLimit;
  const F below = flip_sign(libm::fma(-quotient, b, a), b);
  const bool at_midpoint = libm::fma(half_gap, libm::fabs(b), below) < libm::fabs(b);
  // A half gap below 1 means that |q| is 2^p or one less.
  const F step = half_gap < 1 ? (below < 0 ? F(1) : F(0)) : (at_midpoint ? half_gap : F(0));
  return is_finite(quotient) ? quotient - step : quotient;
}

// A quotient that was rounded away from zero takes one step back. That changes its integer part
// only if it is an integer, and then the residual's sign is right.
template <class F>
EXACT_INLINE Quick<F> quick_trunc(F a, F b) {
  const F quotient = divide(a, b);
  const F rest = libm::fma(-quotient, b, a);
  const bool too_large = flip_sign(rest, a) < 0;
  const F inside = bit_cast<F>(bits_of(quotient) - (too_large ? 1 : 0));
  return {libm::trunc(inside), is_settled(quotient, rest)};
}

template <class F>
EXACT_INLINE F slow_trunc(F a, F b) {
  return flip_sign(slow_floor(libm::fabs(a), libm::fabs(b)), flip_sign(a, b));
}

// The residual is a multiple of ulp(b) below |b| in magnitude, or a itself, so no step rounds.
template <class F>
EXACT_INLINE Quick<F> quick_fmod(F a, F b) {
  const F quotient = divide(libm::fabs(a), libm::fabs(b));
  const F rest = residual(libm::fabs(a), libm::fabs(b), libm::floor(quotient));
  return {flip_sign(rest + (rest < 0 ? libm::fabs(b) : F(0)), a), is_settled(quotient, rest)};
}

// Arithmetic modulo an integer m below 2^p, on residues within [-m/2, m/2].
template <class F>
struct Modulus {
  F m, inverse;

  // For |x| <= m.
  EXACT_INLINE F centred(F x) const {
    return x - (libm::fabs(x) > m / 2 ? libm::copysign(m, x) : F(0));
  }

  // For |x y| <= m 2^(p - 2). The error of `inverse` leaves n within 3/4 of high / m, and |low| is
  // at most m/4. So the last two steps give integers no larger than m, exactly.
  EXACT_INLINE F product(F x, F y) const {
    const F high = x * y, low = libm::fma(x, y, -high);
    const F n = libm::fma(high, inverse, kRoundingBias<F>) - kRoundingBias<F>;
    return centred(libm::fma(-n, m, high) + low);
  }
};

// A finite magnitude as significand * 2^(field - bias - p + 1).
template <class F>
struct Unpacked {
  using Bits = typename Format<F>::Bits;
  static constexpr F kLeadingOne = Format<F>::kIntegerLimit / 2;
  F significand;
  Bits field;

  static EXACT_INLINE Unpacked of(F x) {
    const Bits field = bits_of(libm::fabs(x)) >> (Format<F>::kPrecision - 1);
    const F normal = bit_cast<F>((bits_of(x) & Format<F>::kFraction) | bits_of(kLeadingOne));
    return {normal - (field == 0 ? kLeadingOne : F(0)), field == 0 ? 1 : field};
  }
};

// For a quotient from 2^p up. In units of b's last place, a is its significand times 2^gap, and
// that power's residue comes from repeated squaring.
template <class F>
EXACT_INLINE F slow_fmod(F a, F b) {
  using Bits = typename Format<F>::Bits;
  constexpr int kPrecision = Format<F>::kPrecision, kSquarings = sizeof(F) == 4 ? 4 : 6;
  const auto with_field = [](Bits field) { return bit_cast<F>(field << (kPrecision - 1)); };
  auto dividend = Unpacked<F>::of(a), divisor = Unpacked<F>::of(b);
  Modulus<F> modulus{divisor.significand, 1 / divisor.significand};
  const Bits gap = dividend.field - divisor.field;
  F power = modulus.product(with_field((gap >> kSquarings) + Format<F>::kBias), 1);
#ifndef __CUDACC__
#pragma GCC unroll 6  // or the loop around this function stays scalar
#endif
  for (int bit = kSquarings - 1; bit >= 0; --bit) {
    power = modulus.product(power, power);
    power = modulus.centred(gap >> bit & 1 ? 2 * power : power);
  }
  // The significand is one bit too long for `product`, so its last bit is handled separately.
  const F half = libm::floor(dividend.significand / 2), last = dividend.significand - 2 * half;
  const F residue =
      modulus.centred(modulus.centred(2 * modulus.product(half, power)) + last * power);
  const F units = residue + (residue < 0 ? modulus.m : F(0));
  return libm::copysign(units / Unpacked<F>::kLeadingOne * with_field(divisor.field), a);
}

// The remainder with the sign of b, from that with the sign of a. Only this addition rounds.
template <class F>
EXACT_INLINE F remainder_from_fmod(F rest, F b) {
  const F magnitude = flip_sign(rest, b);
  return libm::copysign(magnitude + (magnitude < 0 ? libm::fabs(b) : F(0)), b);
}

}  // namespace exact::floats
