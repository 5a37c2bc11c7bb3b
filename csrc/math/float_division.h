// The floor, the integer part and the two remainders of a real quotient of floats.
//
// Let q be a / b rounded, and p the precision. Rounding is monotonic and every integer up to 2^p is
// representable, so for |q| < 2^p the floor of q is the floor of a / b or one more. The residual
// a - floor(q) b tells which: it is a multiple of the least subnormal, so one fma gets its sign.
#pragma once

#include "op.h"

namespace exact::floats {

// A zero divisor and NaN need no slow path.
template <class F>
EXACT_INLINE bool is_small_quotient(F quotient, F b) {
  return !(libm::fabs(quotient) >= Format<F>::kIntegerLimit) | (b == 0);
}

// a - n b, also for n = 0 and an infinite b.
template <class F>
EXACT_INLINE F residual(F a, F b, F n) {
  const F difference = libm::fma(-n, b, a);
  return n == 0 ? a : difference;
}

template <class F>
EXACT_INLINE Quick<F> quick_floor(F a, F b) {
  const F quotient = divide(a, b);
  const F n = libm::floor(quotient);
  const bool too_large = flip_sign(residual(a, b, n), b) < 0;
  return {n - (too_large ? F(1) : F(0)), is_small_quotient(quotient, b)};
}

// From 2^p up, the midpoints between floats are integers. The floor rounds as the quotient does,
// unless it is the midpoint m below q: that is when a - m b < b, and a - m b is then exact.
template <class F>
EXACT_RARE F slow_floor(F a, F b) {
  const F quotient = a / b;
  if (!is_finite(quotient)) return is_finite(a) ? quotient : the_nan<F>();
  const F just_inside = bit_cast<F>(bits_of(quotient) - (quotient > 0 ? 1 : 0));
  const F half_gap =
      bit_cast<F>(bits_of(just_inside) & Format<F>::kExponent) / Format<F>::kIntegerLimit;
  const F below = flip_sign(libm::fma(-quotient, b, a), b);
  if (half_gap < 1) return below < 0 ? quotient - 1 : quotient;  // q is 2^p itself
  const bool at_midpoint = libm::fma(half_gap, libm::fabs(b), below) < libm::fabs(b);
  return at_midpoint ? quotient - half_gap : quotient;
}

// A quotient that was rounded away from zero takes one step back. That changes its integer part
// only if it is an integer, and then the residual's sign is right.
template <class F>
EXACT_INLINE Quick<F> quick_trunc(F a, F b) {
  const F quotient = divide(a, b);
  const bool too_large = flip_sign(libm::fma(-quotient, b, a), a) < 0;
  const F inside = bit_cast<F>(bits_of(quotient) - (too_large ? 1 : 0));
  return {libm::trunc(inside), is_small_quotient(quotient, b)};
}

template <class F>
EXACT_RARE F slow_trunc(F a, F b) {
  const F quotient = a / b;
  if (!is_finite(quotient)) return quotient;
  return flip_sign(slow_floor(libm::fabs(a), libm::fabs(b)), quotient);
}

// The residual is a multiple of ulp(b) below |b| in magnitude, or a itself, so no step rounds.
template <class F>
EXACT_INLINE Quick<F> quick_fmod(F a, F b) {
  const F quotient = divide(libm::fabs(a), libm::fabs(b));
  const F rest = residual(libm::fabs(a), libm::fabs(b), libm::floor(quotient));
  return {flip_sign(rest + (rest < 0 ? libm::fabs(b) : F(0)), a), is_small_quotient(quotient, b)};
}

// Long division whose digits are quick_fmod by b 2^k, with k such that the quotient is small.
template <class F>
EXACT_RARE F slow_fmod(F a, F b) {
  if (!is_finite(a)) return the_nan<F>();
  int b_exponent;
  libm::frexp(b, &b_exponent);
  for (;;) {
    int a_exponent;
    libm::frexp(a, &a_exponent);
    const int shift = a_exponent - b_exponent - (Format<F>::kPrecision - 2);
    if (shift <= 0 || a == 0) return quick_fmod(a, b).value;
    a = quick_fmod(a, libm::ldexp(b, shift)).value;
  }
}

// The remainder with the sign of b, from that with the sign of a. Only this addition rounds.
template <class F>
EXACT_INLINE F remainder_from_fmod(F rest, F b) {
  const F magnitude = flip_sign(rest, b);
  return libm::copysign(magnitude + (magnitude < 0 ? libm::fabs(b) : F(0)), b);
}

}  // namespace exact::floats
