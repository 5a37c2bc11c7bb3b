// A tensor's fingerprint is the wrapping sum of one term for each element. So threads may take the
// elements in any order, and all devices and layouts agree. Traces hold these: never change them.
#pragma once

#include "portable.h"

namespace exact {

// An element's key is (its row-major position + 1) times this.
inline constexpr uint64_t kKeyStep = 0x9e3779b97f4a7c15;

// An element whose magnitude bits exceed `largest` is a NaN, and all NaNs hash alike. The mixing
// function is SplitMix64's. It is one to one, so changing a single element always changes the sum.
template <class Bits>
EXACT_INLINE uint64_t fingerprint_term(Bits bits, Bits largest, uint64_t key) {
  constexpr Bits kAllSet = Bits(~Bits(0));
  uint64_t x = key + (Bits(bits & (kAllSet >> 1)) > largest ? kAllSet : bits);
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

struct Fingerprint {
  uint64_t sum = 0;

  EXACT_INLINE void merge(const Fingerprint& other) { sum += other.sum; }
};

}  // namespace exact
