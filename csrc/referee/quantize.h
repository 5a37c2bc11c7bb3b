// The contract of quantize.
#pragma once

#include "arithmetic.h"

namespace referee {

// The integer nearest to a / b, with ties to even; 2^70 stands for any that is larger.
inline __int128 nearest_integer(Real a, Real b) {
  const Real rough = quotient(a, b);
  if (rough.kind == Real::nan || rough.is_zero()) return 0;
  u128 whole = u128(1) << 70;
  if (rough.kind == Real::finite && rough.magnitude() < 70) {
    if (rough.magnitude() < -1) return 0;
    a = a.stretched(53);
    b = b.stretched(53);
    const int gap = a.exponent - b.exponent;
    const u128 dividend = a.significand << std::max(gap, 0);
    const u128 divisor = b.significand << std::max(-gap, 0);
    whole = dividend / divisor;
    const u128 twice_rest = 2 * (dividend - whole * divisor);
    whole += twice_rest > divisor || (twice_rest == divisor && whole % 2 == 1);
  }
  return rough.negative ? -__int128(whole) : __int128(whole);
}

inline uint64_t integer_code(Real x, Real scale, __int128 zero_point, __int128 least,
                             __int128 most) {
  return uint64_t(std::clamp(nearest_integer(x, scale) + zero_point, least, most));
}

// The index of the nearest float in the ordered list of the format's values, as if its exponent had
// no upper limit. +0 has index 0, and -0 has index -1.
inline int64_t rank_of_nearest(Real x, Format format) {
  const int64_t steps =
      x.kind == Real::infinite ? INT32_MAX : magnitude_bits(round_unbounded(x, format), format);
  return x.negative ? -1 - steps : steps;
}

inline uint64_t float8_code(Real x, Real scale, Format format, int64_t least, int64_t most) {
  const Real ratio = quotient(x, scale);
  if (ratio.kind == Real::nan) return 0x7f;
  const int64_t rank = std::clamp(rank_of_nearest(ratio, format), least, most);
  return rank < 0 ? 0x80 | (-1 - rank) : rank;
}

}  // namespace referee
