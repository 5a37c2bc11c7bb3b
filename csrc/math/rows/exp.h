// e^x for x ≤ 0, correctly rounded, as softmax needs it.
#pragma once

#include "../functions/scalar.h"
#include "../op.h"

// Whether the device takes 16 or more times as long for float64 as for float32. Define it to run
// such a card's code on another.
#ifndef EXACT_SCARCE_FLOAT64
#if defined(SYCL_LANGUAGE_VERSION) || \
    (defined(__CUDA_ARCH__) && (__CUDA_ARCH__ % 100 != 0 || __CUDA_ARCH__ > 1000))
#define EXACT_SCARCE_FLOAT64 1
#else
#define EXACT_SCARCE_FLOAT64 0
#endif
#endif

namespace exact {

// Taylor's series of e^r, for x = r + k ln 2. Its last four steps carry their rounding errors
// along, so nearly all that is lost comes from the terms of r^4 and beyond. That leaves about one
// operand in 2,000 open. tests/backends/exp_in_float32.cpp tries them all.
EXACT_INLINE Quick<float> exp_in_float32(float x) {
  constexpr double kLn2 = 0.693147180559945309;
  constexpr float kBias = 0x1.8p23f, kLn2Rest = kLn2 - float(kLn2);
  constexpr float kSixthRest = 1.0 / 6 - 1.0f / 6;
  const float biased = libm::fma(x, float(1 / kLn2), kBias), k = biased - kBias;
  const float r = libm::fma(k, -float(kLn2), x);  // exactly
  float high = libm::fma(r, 1.0f / 362880, 1.0f / 40320), low = 0;
  high = libm::fma(r, libm::fma(r, high, 1.0f / 5040), 1.0f / 720);
  high = libm::fma(r, libm::fma(r, high, 1.0f / 120), 1.0f / 24);
  EXACT_UNROLL
  for (int power = 3; power >= 0; --power) {
    const float coefficient = power == 3 ? 1.0f / 6 : power == 2 ? 0.5f : 1;
    const float sum = libm::fma(r, high, coefficient), lost = libm::fma(r, high, coefficient - sum);
    low = power == 3 ? lost + kSixthRest : libm::fma(r, low, lost), high = sum;
  }
  low = libm::fma(high * k, -kLn2Rest, low);
  const float error = libm::fma(r * r * 0x1p-27f, r * r, 0x1p-41f);
  const float lower = high + (low - error), upper = high + (low + error);
  const bool is_zero = x < -104;
  return {is_zero ? 0 : bit_cast<float>(bits_of(lower) + (bits_of(biased) << 23)),
          bool(is_zero | ((x > -87) & (lower == upper)))};
}

// It has the method of functions/exponentials.inc, with two more coefficients and no rounding test.
// Its error is near 2^-49, and no operand happens to be misplaced by that: the tests try them all.
EXACT_INLINE float exp_of_nonpositive(float x) {
  if constexpr (EXACT_SCARCE_FLOAT64) {
    const Quick<float> quick = exp_in_float32(x);
    if (__builtin_expect(quick.holds && x <= 0, 1)) return quick.value;
  }
  const double limited = x < -120 ? -120 : x;
  const double biased = libm::fma(limited, kLog2OfE, kRoundingBias<double>);
  const double r = libm::fma(limited, kLog2OfE, kRoundingBias<double> - biased);
  const double power = libm::fma(scalar::polynomial(kExp2FullDouble, r), r, 1.0);
  // A NaN that was a float32 ends in zeros, and so stays one.
  return float(bit_cast<double>(bits_of(power) + (bits_of(biased) << 52)));
}

}  // namespace exact
