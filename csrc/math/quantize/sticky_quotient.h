// An approximation of x / s that rounds to any quantised dtype just as the real quotient does.
//
// Let p be the precision, u = 2^-p, and call a number short if it has p - 5 significant bits at
// most. The result equals the quotient if that is short, and else lies between the same two short
// numbers. This holds from 2^-18 up to overflow; a smaller quotient gives a smaller result than
// 2^-17, with its sign. Infinities, NaNs and zeros give what a division gives.
//
// The estimate of x / s (1 + 8u) has a relative error of 4u or slightly more, so it exceeds the
// quotient, by less than 16u. Truncated to a short number h, it is thus one of the quotient's two
// short neighbours, which are 32u apart or more. The sign of x - h s says which, and h is moved by
// 4u toward the quotient.
#pragma once

#include "../formats.h"

namespace exact {

// A power of two that takes a nonzero float32 into [2^-52, 2^34), and a float64 into
// [2^-305, 2^258). It depends on the exponent's first two bits alone.
template <class F>
EXACT_INLINE F factor_toward_one(F s) {
  constexpr auto kTop = Format<F>::kSign >> 3;
  return bit_cast<F>((~bits_of(s) & 6 * kTop) | kTop);
}

template <class F>
EXACT_INLINE F sticky_quotient(F x, F s) {
  using Bits = typename Format<F>::Bits;
  constexpr F u = 1 / Format<F>::kIntegerLimit;
  // If x overflows or underflows here, the quotient is above 2^94 or below 2^-96.
  const F factor = factor_toward_one(s);
  x *= factor, s *= factor;
  const F inverse = estimate_reciprocal(s);
  const F h = bit_cast<F>(bits_of(x * (inverse * (1 + 8 * u))) & ~Bits(31));
  // `excess` is zero or at least h s 2^(5 - 2p), so it cannot underflow, and kGain scales it past
  // 1.
  const F excess = libm::fma(-libm::fabs(h), libm::fabs(s), libm::fabs(x));
  constexpr F kGain = sizeof(F) == 4 ? F(0x1p64) : F(0x1p128);
  const F side = saturated_fma(excess, libm::fabs(inverse) * kGain, F(0.5));
  return h * libm::fma(side, 8 * u, 1 - 4 * u);
}

}  // namespace exact
