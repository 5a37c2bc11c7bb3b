// What bounds the error of a product with one key.
#pragma once

#include "../../layout/range.h"
#include "../../math/maxima.h"
#include "../../math/products/estimate.h"
#include "../pack.h"

namespace exact::gpu {

// Of unsigned words, or of their halves. The least passes over zeros, and is 0 if all are.
template <bool InHalves>
struct Extremes {
  uint32_t high = 0, negated_low = 0;

  static EXACT_INLINE uint32_t larger(uint32_t a, uint32_t b) {
    return InHalves ? larger_halves(a, b) : a > b ? a : b;
  }

  // A magnitude has no top bit, so no half borrows from the other.
  EXACT_INLINE void add(uint32_t magnitudes) {
    constexpr uint32_t kTops = InHalves ? 0x80008000 : 0x80000000;
    high = larger(high, magnitudes),
    negated_low = larger(negated_low, (kTops - magnitudes) & ~kTops);
  }

  EXACT_INLINE void merge(Extremes other) {
    high = larger(high, other.high), negated_low = larger(negated_low, other.negated_low);
  }

  EXACT_INLINE uint32_t greatest() const {
    return InHalves ? larger(high, high >> 16) & 0xffff : high;
  }
  EXACT_INLINE uint32_t least() const {
    return InHalves ? -larger(negated_low, negated_low >> 16) & 0x7fff : -negated_low & 0x7fffffff;
  }
};

// A coarser LineSummary, from the greatest and the least magnitude. It takes words whole.
template <class T>
struct KeySummary {
  static constexpr bool kIsShort = sizeof(T) == 2;
  static constexpr uint32_t kMagnitudes = kIsShort ? 0x7fff7fff : 0x7fffffff;

  Extremes<kIsShort> extremes;

  template <int Length>
  EXACT_INLINE void add(const Pack<T, Length>& pack) {
    EXACT_UNROLL
    for (const uint32_t word : pack.words) extremes.add(word & kMagnitudes);
  }

  EXACT_INLINE LineScale scale(double root_of_size) const {
    using Bits = std::conditional_t<kIsShort, uint16_t, uint32_t>;
    constexpr int kFractionBits = !kIsShort ? 23 : std::is_same_v<T, Half> ? 10 : 7;
    const float least = widen(bit_cast<T>(Bits(extremes.least())));
    return {widen(bit_cast<T>(Bits(extremes.greatest()))) * root_of_size,
            larger_of(bits_of(least) >> 23, 1) - 127 - kFractionBits};
  }
};

}  // namespace exact::gpu
