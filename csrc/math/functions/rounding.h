// From an estimate or an accurate value to a result of type T, which the loops narrow from a float.
#pragma once

#include "../formats.h"

namespace exact {

// How many float32 ulps there are between x and the nearest midpoint of the 16-bit type T.
template <class T>
EXACT_INLINE float ulps_to_midpoint(float x) {
  constexpr uint32_t kSpacing = std::is_same_v<T, Half> ? 1 << 13 : 1 << 16;
  if constexpr (std::is_same_v<T, Half>) {
    // Its subnormals have the spacing of its first binade.
    x = libm::fabs(x) + (libm::fabs(x) < 0x1p-14f ? 0x1p-14f : 0);
  }
  const float biased = bit_cast<float>(bits_of(x) % kSpacing | bits_of(0x1p23f));
  return libm::fabs(biased - (0x1p23f + kSpacing / 2));
}

// For a double that is rounded to odd.
template <class T>
EXACT_INLINE float round_for(double odd) {
  const float nearest = float(odd);
  if constexpr (kIs16Bit<T>) return round_to_odd(nearest, (odd > nearest) - (odd < nearest));
  return nearest;
}

}  // namespace exact
