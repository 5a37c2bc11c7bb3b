// The modified Bessel functions of the first kind, of orders 0 and 1.
#pragma once

#include "exponentials.h"

namespace exact::wide {

// With `is_scaled`, times e^-|x|.
EXACT_SHARED Pair bessel_i(int order, double x, bool is_scaled) {
  const double a = magnitude(x);
  if (a == kInfinity) return exact::flip_sign(is_scaled ? 0 : a, order ? x : 0);
  // Half of a subnormal x may be a midpoint, which the scaled function is below.
  if (order && a < 0x1p-100) return {x / 2, is_scaled ? -x * a / 2 : x * a * a / 16};
  Pair own;
  if (a < 16) {
    own = order ? kI1(exact_product(a, a)) * a : kI0(exact_product(a, a));
  } else {
    const Pair q = 32 / Pair(a) - 1;
    own = (order ? kFarI1(q) : kFarI0(q)) / root(a);
  }
  if (is_scaled == (a < 16)) own = Power::of_e(is_scaled ? -a : a).times(own);
  return flip_sign(own, order ? x : 0);
}

}  // namespace exact::wide
