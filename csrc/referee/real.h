// Real numbers as integers times a power of two, and their rounding. The referee uses no
// floating-point type and no header of the kernels, so that it cannot share a mistake with them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace referee {

using u128 = unsigned __int128;

struct Format {
  int precision, exponent_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int least_exponent() const { return 2 - bias() - precision; }  // of the least subnormal
  int sign_position() const { return precision + exponent_bits - 1; }
  uint64_t infinity() const { return ((uint64_t(1) << exponent_bits) - 1) << (precision - 1); }
};

inline int bit_length(u128 n) {
  if (n >> 64) return 128 - __builtin_clzll(uint64_t(n >> 64));
  return n ? 64 - __builtin_clzll(uint64_t(n)) : 0;
}

// An inexact result has at least two more bits than it will be rounded to, and its last bit is set
// (a sticky bit).
struct Real {
  enum Kind { finite, infinite, nan } kind;
  bool negative;
  u128 significand;
  int exponent;

  bool is_zero() const { return kind == finite && significand == 0; }
  Real with_sign(bool sign) const { return {kind, sign, significand, exponent}; }
  Real operator-() const { return with_sign(!negative); }
  // The same nonzero number, with a significand of `bits` bits, which is no fewer than it has.
  Real stretched(int bits) const {
    const int shift = bits - bit_length(significand);
    return {kind, negative, significand << shift, exponent - shift};
  }
  // 2^(magnitude - 1) <= |x| < 2^magnitude
  int magnitude() const { return exponent + bit_length(significand); }
};

inline Real not_a_number() { return {Real::nan, false, 0, 0}; }
inline Real infinity(bool negative) { return {Real::infinite, negative, 0, 0}; }
inline Real zero(bool negative) { return {Real::finite, negative, 0, 0}; }
inline Real integer(__int128 n) { return {Real::finite, n < 0, u128(n < 0 ? -n : n), 0}; }

inline u128 shift_right_sticky(u128 n, int shift) {
  if (shift >= 128) return n != 0;
  return n >> shift | (n >> shift << shift != n);
}

// To nearest, ties to even, and never to infinity.
inline Real round_unbounded(Real x, Format format) {
  if (x.kind != Real::finite || x.is_zero()) return x;
  const int ulp = std::max(x.magnitude() - format.precision, format.least_exponent());
  const int excess = ulp - x.exponent;
  if (excess > 0) {
    const u128 guarded =
        excess == 1 ? x.significand << 1 : shift_right_sticky(x.significand, excess - 2);
    const int dropped = guarded & 3;
    x.significand = guarded >> 2;
    x.significand += dropped == 3 || (dropped == 2 && (x.significand & 1));
    x.exponent = ulp;
    if (x.significand >> format.precision) x.significand >>= 1, ++x.exponent;
  }
  return x;
}

inline Real round(Real x, Format format) {
  x = round_unbounded(x, format);
  const bool overflows =
      x.kind == Real::finite && !x.is_zero() && x.magnitude() > format.bias() + 1;
  return overflows ? infinity(x.negative) : x;
}

inline Real decode(uint64_t bits, Format format) {
  const bool negative = bits >> format.sign_position() & 1;
  const uint64_t hidden = uint64_t(1) << (format.precision - 1), fraction = bits & (hidden - 1);
  if ((bits & format.infinity()) == format.infinity())
    return fraction ? not_a_number() : infinity(negative);
  const int field = (bits & format.infinity()) >> (format.precision - 1);
  if (field == 0) return {Real::finite, negative, fraction, format.least_exponent()};
  return {Real::finite, negative, hidden | fraction, format.least_exponent() + field - 1};
}

// The bits of a finite number that is already rounded, without the sign. A normal number's leading
// bit carries into the exponent field.
inline uint64_t magnitude_bits(Real x, Format format) {
  if (x.is_zero()) return 0;
  const int ulp = std::max(x.magnitude() - format.precision, format.least_exponent());
  return (uint64_t(ulp - format.least_exponent()) << (format.precision - 1)) +
         uint64_t(x.significand << (x.exponent - ulp));
}

// Rounds. NaN becomes the contract's: sign clear, every other bit set.
inline uint64_t encode(Real x, Format format) {
  x = round(x, format);
  const uint64_t sign = uint64_t(1) << format.sign_position();
  if (x.kind == Real::nan) return sign - 1;
  const uint64_t bits = x.kind == Real::infinite ? format.infinity() : magnitude_bits(x, format);
  return x.negative ? sign | bits : bits;
}

}  // namespace referee
