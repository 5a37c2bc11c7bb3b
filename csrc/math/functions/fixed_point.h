// The last resort of pow: compares y log2(x) with log2(m), to 2^-185.
//
// Of the 2^60 pairs of operands with a result in range, chance puts one that close to a midpoint
// with odds of 2^-100. No pair is known that even comes here.
#pragma once

#include "../formats.h"

namespace exact {

// Unsigned, with 32 bits before the point and 224 after it. The first limb is the highest.
struct Fixed {
  static constexpr int kLimbs = 8;
  uint32_t limbs[kLimbs];
};

EXACT_INLINE Fixed to_fixed(double value) {
  Fixed fixed;
  for (uint32_t& limb : fixed.limbs) {
    limb = uint32_t(value);
    value = (value - limb) * 0x1p32;
  }
  return fixed;
}

// Truncates, by less than 2^-220.
EXACT_RARE Fixed multiply(const Fixed& a, const Fixed& b) {
  Fixed product{};
  EXACT_KEEP_LOOP
  for (int i = Fixed::kLimbs - 1; i >= 0; --i) {
    uint64_t carry = 0;
    EXACT_KEEP_LOOP
    for (int j = Fixed::kLimbs - 1; j >= -i; --j) {
      const bool is_kept = i + j < Fixed::kLimbs;
      carry += (j < 0 ? 0 : uint64_t(a.limbs[i]) * b.limbs[j]);
      if (is_kept) product.limbs[i + j] = uint32_t(carry += product.limbs[i + j]);
      carry >>= 32;
    }
  }
  return product;
}

// |log2(value)|, bit by bit: squaring a number doubles its logarithm.
EXACT_RARE Fixed magnitude_of_log2(double value) {
  const int exponent = int(bits_of(value) >> 52) - Format<double>::kBias;
  Fixed rest = to_fixed(value * power_of_two<double>(-exponent)), logarithm{};
  const Fixed half = to_fixed(0.5);
  logarithm.limbs[0] = exponent;
  EXACT_KEEP_LOOP
  for (int bit = 32; bit < 32 * Fixed::kLimbs; ++bit) {
    rest = multiply(rest, rest);
    if (rest.limbs[0] < 2) continue;
    rest = multiply(rest, half);
    logarithm.limbs[bit / 32] |= 0x80000000 >> bit % 32;
  }
  for (uint32_t& limb : logarithm.limbs) limb = exponent < 0 ? ~limb : limb;
  return logarithm;
}

// 1 if x^y is above m, and -1 if it is below. It must be close to m, and m not to 1.
EXACT_RARE double side_of_power(double x, double y, double m) {
  const Fixed power = multiply(magnitude_of_log2(x), to_fixed(libm::fabs(y)));
  const Fixed midpoint = magnitude_of_log2(m);
  int i = 0;
  while (i + 1 < Fixed::kLimbs && power.limbs[i] == midpoint.limbs[i]) ++i;
  return (power.limbs[i] > midpoint.limbs[i]) == (m > 1) ? 1 : -1;
}

}  // namespace exact
