// Operations on real numbers, exact or with a sticky last bit. Operands have at most 53 significant
// bits, except those of `quotient` (64) and `sum` (106).
#pragma once

#include "real.h"

namespace referee {

inline Real product(Real a, Real b) {
  const bool negative = a.negative != b.negative;
  if (a.kind == Real::nan || b.kind == Real::nan) return not_a_number();
  if (a.kind == Real::infinite || b.kind == Real::infinite) {
    return a.is_zero() || b.is_zero() ? not_a_number() : infinity(negative);
  }
  return {Real::finite, negative, a.significand * b.significand, a.exponent + b.exponent};
}

// Bits are lost only if the exponents are 20 apart, and then at most one leading bit cancels.
inline Real sum(Real a, Real b) {
  if (a.kind == Real::nan || b.kind == Real::nan) return not_a_number();
  if (a.kind == Real::infinite)
    return b.kind == a.kind && b.negative != a.negative ? not_a_number() : a;
  if (b.kind == Real::infinite) return b;
  if (a.is_zero()) return b.is_zero() ? zero(a.negative && b.negative) : b;
  if (b.is_zero()) return a;
  a = a.stretched(126);
  b = b.stretched(126);
  if (a.exponent < b.exponent || (a.exponent == b.exponent && a.significand < b.significand))
    std::swap(a, b);
  const u128 smaller = shift_right_sticky(b.significand, a.exponent - b.exponent);
  a.significand = a.negative == b.negative ? a.significand + smaller : a.significand - smaller;
  return a.is_zero() ? zero(false) : a;
}

inline bool is_ordinary(Real x) { return x.kind == Real::finite && !x.is_zero(); }

inline Real quotient(Real a, Real b) {
  const bool negative = a.negative != b.negative;
  if (a.kind == Real::nan || b.kind == Real::nan) return not_a_number();
  if (a.kind == Real::infinite)
    return b.kind == Real::infinite ? not_a_number() : infinity(negative);
  if (b.is_zero()) return a.is_zero() ? not_a_number() : infinity(negative);
  if (a.is_zero() || b.kind == Real::infinite) return zero(negative);
  a = a.stretched(126);
  b = b.stretched(64);
  const u128 whole = a.significand / b.significand;
  return {Real::finite, negative, whole | (whole * b.significand != a.significand),
          a.exponent - b.exponent};
}

// Newton's iteration from above; the last bit is sticky.
template <class Word>
Word sticky_root(Word n, bool n_is_inexact) {
  const int half = (bit_length(n) + 1) / 2;
  Word root = ((Word(1) << half) + (n >> half)) / 2;
  for (Word next; (next = (root + n / root) / 2) < root;) root = next;
  return root | (n_is_inexact || root * root != n);
}

// The same number, with a significand of at least `bits` bits and an even exponent.
inline Real ready_for_root(Real x, int bits) {
  x = x.stretched(bits);
  return x.exponent % 2 ? x.stretched(bits + 1) : x;
}

// The roots take the operand's format, since float32 needs only 64-bit words, which are far
// quicker.
inline Real square_root(Real a, Format format) {
  if (a.negative && !a.is_zero()) return not_a_number();
  if (!is_ordinary(a)) return a;
  const bool wide = format.precision > 24;
  a = ready_for_root(a, wide ? 116 : 58);
  const u128 root =
      wide ? sticky_root(a.significand, false) : sticky_root(uint64_t(a.significand), false);
  return {Real::finite, false, root, a.exponent / 2};
}

// Uses floor(sqrt(y)) = floor(sqrt(floor(y))) for y = 2^n / a.
inline Real reciprocal_root(Real a, Format format) {
  if (a.negative && !a.is_zero()) return not_a_number();
  if (!is_ordinary(a)) return quotient(integer(1), a);
  const bool wide = format.precision > 24;
  a = ready_for_root(a, format.precision);
  const int first = wide ? 110 : 52, second = wide ? 60 : 30;  // 2^(first + second), in two steps
  const u128 upper = u128(1) << first, lower = upper % a.significand << second;
  const u128 inverse = upper / a.significand << second | lower / a.significand;
  const bool inexact = lower % a.significand != 0;
  const u128 root = wide ? sticky_root(inverse, inexact) : sticky_root(uint64_t(inverse), inexact);
  return {Real::finite, false, root, -(first + second + a.exponent) / 2};
}

// For finite, nonzero operands: the quotient as an integer, rounded toward zero or away from it.
inline Real whole_quotient(Real a, Real b, bool away) {
  const bool negative = a.negative != b.negative;
  a = a.stretched(53);
  b = b.stretched(53);
  const int gap = a.exponent - b.exponent;
  if (gap < 0) return integer(away).with_sign(negative);
  const int head = std::min(gap, 72), tail = gap - head;
  const u128 divisor = b.significand;
  u128 whole = (a.significand << head) / divisor;
  const u128 rest = (a.significand << head) % divisor;
  // The remaining `tail` bits are rest * 2^tail / divisor, rounded as asked: they may be all zero,
  // or carry into the head.
  const auto below_divisor = [&](u128 n) { return n == 0 || (tail < 53 && n << tail < divisor); };
  bool tail_is_zero = away ? rest == 0 : below_divisor(rest);
  if (away && rest != 0 && below_divisor(divisor - rest)) ++whole, tail_is_zero = true;
  return {Real::finite, negative, whole | !tail_is_zero, tail};
}

inline Real truncated_quotient(Real a, Real b) {
  return is_ordinary(a) && is_ordinary(b) ? whole_quotient(a, b, false) : quotient(a, b);
}

inline Real floored_quotient(Real a, Real b) {
  const bool negative = a.negative != b.negative;
  if (a.kind == Real::infinite && !b.is_zero()) return not_a_number();
  if (is_ordinary(a) && b.kind == Real::infinite && negative) return integer(-1);
  return is_ordinary(a) && is_ordinary(b) ? whole_quotient(a, b, negative) : quotient(a, b);
}

inline Real truncated_remainder(Real a, Real b) {
  if (a.kind != Real::finite || b.kind == Real::nan || b.is_zero()) return not_a_number();
  if (a.is_zero() || b.kind == Real::infinite) return a;
  a = a.stretched(53);
  b = b.stretched(53);
  if (a.exponent < b.exponent) return a;
  u128 rest = a.significand % b.significand;
  for (int gap = a.exponent - b.exponent; gap > 0; gap -= 64)
    rest = (rest << std::min(gap, 64)) % b.significand;
  return {Real::finite, a.negative, rest, b.exponent};
}

inline Real floored_remainder(Real a, Real b) {
  const Real rest = truncated_remainder(a, b);
  if (rest.is_zero()) return zero(b.negative);
  return rest.negative == b.negative ? rest : sum(rest, b);
}

}  // namespace referee
