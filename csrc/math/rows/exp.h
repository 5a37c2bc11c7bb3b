// e^x for x ≤ 0, correctly rounded, as softmax needs it.
//
// It has the method of functions/exponentials.inc, with two more coefficients and no rounding test.
// Its error is near 2^-49, and no operand happens to be misplaced by that: the tests try them all.
#pragma once

#include "../functions/scalar.h"

namespace exact {

EXACT_INLINE float exp_of_nonpositive(float x) {
  const double limited = x < -120 ? -120 : x;
  const double biased = libm::fma(limited, kLog2OfE, kRoundingBias<double>);
  const double r = libm::fma(limited, kLog2OfE, kRoundingBias<double> - biased);
  const double power = libm::fma(scalar::polynomial(kExp2FullDouble, r), r, 1.0);
  // A NaN that was a float32 ends in zeros, and so stays one.
  return float(bit_cast<double>(bits_of(power) + (bits_of(biased) << 52)));
}

}  // namespace exact
