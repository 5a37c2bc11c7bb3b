// The functions on one double, as a GPU's thread runs them. cpu/lanes.inc has the same operations
// for vectors.
#pragma once

#include "names.h"

namespace exact::scalar {

using Real = double;
using Mask = bool;

EXACT_INLINE Real fma(Real a, Real b, Real c) { return libm::fma(a, b, c); }
EXACT_INLINE Real magnitude(Real a) { return libm::fabs(a); }
EXACT_INLINE Real square_root(Real a) { return libm::sqrt(a); }
EXACT_INLINE Real select(Mask which, Real a, Real b) { return which ? a : b; }
EXACT_INLINE bool any(Mask which) { return which; }

// These leave a NaN as it is.
EXACT_INLINE Real at_least(Real a, Real least) { return a < least ? least : a; }
EXACT_INLINE Real at_most(Real a, Real most) { return a > most ? most : a; }
EXACT_INLINE Real within(Real a, Real limit) {
  return magnitude(a) > limit ? exact::flip_sign(limit, a) : a;
}

// a / b to a relative 2^-51, for a b between 2^-1000 and 2^1000.
EXACT_INLINE Real quotient(Real a, Real b) {
#ifdef __CUDA_ARCH__
  Real inverse;
  asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(b));
  const Real error = fma(-b, inverse, 1);  // below 2^-18, and this step cubes it
  return a * fma(inverse, fma(error, error, error), inverse);
#else
  return a / b;
#endif
}

// The rest work on bit patterns.
template <int Count>
EXACT_INLINE Real shift_left(Real a) {
  return bit_cast<Real>(bits_of(a) << Count);
}
template <int Count>
EXACT_INLINE Real shift_right(Real a) {
  return bit_cast<Real>(bits_of(a) >> Count);
}
EXACT_INLINE Real with_bits_of(Real a, Real b) { return bit_cast<Real>(bits_of(a) | bits_of(b)); }
EXACT_INLINE Real common_bits(Real a, Real b) { return bit_cast<Real>(bits_of(a) & bits_of(b)); }
EXACT_INLINE Real set_last_bit(Real a) { return bit_cast<Real>(bits_of(a) | 1); }
// `sign` is -0 or +0.
EXACT_INLINE Real flip_sign(Real a, Real sign) {
  return bit_cast<Real>(bits_of(a) ^ bits_of(sign));
}
EXACT_INLINE Real look_up(const double (&table)[16], Real index) {
  return table[bits_of(index) % 16];
}

EXACT_INLINE Real side_of_power_where(Mask, Real x, Real y, Real m) {
  return side_of_power(x, y, m);
}

#include "functions.inc"

}  // namespace exact::scalar
