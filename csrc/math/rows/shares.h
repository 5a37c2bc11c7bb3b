// Many quotients by one divisor, correctly rounded, without a division for each.
//
// high + low is 1 / total to a relative 2^-46, so the first estimate is one of the two floats
// beside the quotient. Its remainder is then exact, and as `high` is 1 / total rounded to nearest,
// the correction rounds as the quotient does (Markstein's theorem).
#pragma once

#include "../portable.h"

namespace exact {

// For a total from 1 to 2^31, or NaN.
struct Shares {
  // A part is zero or at least this, so that neither its share nor a remainder underflows.
  static constexpr float kLeastPart = 0x1p-90f;

  float total, high, low;

  EXACT_INLINE explicit Shares(float total)
      : total(total), high(1 / total), low(libm::fma(-high, total, 1.0f) * high) {}

  EXACT_INLINE float of(float part) const {
    const float estimate = libm::fma(part, high, part * low);
    return libm::fma(libm::fma(-estimate, total, part), high, estimate);
  }
};

// In attention, a key that takes no part has the weight -0.
EXACT_INLINE bool is_absent(float weight) { return bits_of(weight) == Format<float>::kSign; }

}  // namespace exact
