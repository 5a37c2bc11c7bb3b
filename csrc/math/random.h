// Random bits that depend on a key and a position alone.
#pragma once

#include "family.h"

namespace exact {

// The 64-bit word at `index` in the stream of Philox4x32-10 (Salmon et al., 2011), whose counter
// is index / 2. Low halves come first, in the key and in the result.
template <class T>
struct Philox : Signature<T, 2> {
  static constexpr bool kExists = std::is_same_v<T, int64_t>;

  static EXACT_INLINE Quick<T> quick(T index, T key) {
    const uint64_t counter = uint64_t(index) >> 1;
    uint32_t a = uint32_t(counter), b = uint32_t(counter >> 32), c = 0, d = 0;
    uint32_t low_key = uint32_t(key), high_key = uint32_t(uint64_t(key) >> 32);
    EXACT_UNROLL
    for (int round = 0; round < 10; ++round) {
      const uint64_t first = uint64_t(a) * 0xD2511F53u, second = uint64_t(c) * 0xCD9E8D57u;
      a = uint32_t(second >> 32) ^ b ^ low_key;
      b = uint32_t(second);
      c = uint32_t(first >> 32) ^ d ^ high_key;
      d = uint32_t(first);
      low_key += 0x9E3779B9u;
      high_key += 0xBB67AE85u;
    }
    return {T(index & 1 ? uint64_t(d) << 32 | c : uint64_t(b) << 32 | a)};
  }
};

#define EXACT_RANDOM(X) X(philox, Philox)

EXACT_POINTWISE_FAMILY(Random, random, EXACT_RANDOM);

}  // namespace exact
