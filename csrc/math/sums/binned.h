// A sum of float32 terms in 12 bytes, which depends neither on their order nor on their grouping.
//
// Bin j counts multiples of 2^(j w - 150), where w is the bins' width. A sum keeps three adjacent
// bins, from bin k up. Its window k is the least for which every term is below 2^(3 w - 2) q, where
// q is the unit of bin k. The result is the exact sum of the terms, each rounded to a multiple of
// q, ties to even, and is rounded once.
//
// A term is cut from the top: each bin takes the nearest multiple of its unit from what is left.
// What a bin takes does not depend on the bins below it. So to drop those when the window moves up
// is the same as to have rounded every term to the new q, as long as no bin carries into another.
//
// Error. If k = 0, no term is rounded. Else the largest term M is at least 2^(2 w - 2) q, so each
// term moves by at most q / 2 <= 2^(1 - 2 w) M.
//
// Room. A term adds at most 2^(w - 2) to the high bin and 2^(w - 1) to each other one. So fewer
// than 2^(31 - w) terms fit in 30 bits and twice 31, which leaves 4 bits for the window.
#pragma once

#include "../formats.h"

namespace exact {

inline constexpr int kMostBinnedTerms = (1 << 13) - 1;

struct BinWidth {
  int32_t bits, inverse;  // n / bits is n * inverse >> 16, for n < 2^10

  // From 18 bits, which leaves a window for infinities, to 23, which kRoundingBias can round.
  static BinWidth for_terms(int64_t count) {
    int32_t bits = 23;
    while (count >> (31 - bits)) --bits;
    return {bits, (1 << 16) / bits + 1};
  }
};

struct BinnedSum {
  static constexpr int kWords = 3;
  // Above every finite term's window. The high bin then counts infinities of each sign, and a NaN
  // as one of each.
  static constexpr int32_t kSpecial = 15, kNegativeInfinity = kMostBinnedTerms + 1;

  int32_t window = 0, high = 0, middle = 0, low = 0;

  static EXACT_INLINE BinnedSum of(float x, BinWidth width) {
    const int32_t w = width.bits, exponent = bits_of(x) >> 23 & 0xff;
    const int32_t above = ((exponent + 25 + w) * width.inverse >> 16) - 3;
    const int32_t window = above > 0 ? above : 0;
    const bool finite = exponent != 0xff;
    float rest = (finite ? x : 0) * power_of_two<float>(150 - w * (window + 2));
    const auto next_bin = [&] {
      constexpr float kBias = kRoundingBias<float>;
      const float biased = rest + kBias;
      rest = (rest - (biased - kBias)) * power_of_two<float>(w);
      return int32_t(bits_of(biased) - bits_of(kBias));
    };
    const int32_t high = next_bin(), middle = next_bin(), low = next_bin();
    const int32_t infinities = (x < 0 ? 0 : 1) + (x > 0 ? 0 : kNegativeInfinity);
    return {finite ? window : kSpecial, finite ? high : infinities, middle, low};
  }

  static EXACT_INLINE BinnedSum unpacked(int32_t first, int32_t second, int32_t third) {
    return {(first & 3) | (second & 1) << 2 | (third & 1) << 3, first >> 2, second >> 1,
            third >> 1};
  }

  EXACT_INLINE int32_t word(int index) const {
    return index == 0   ? high * 4 + (window & 3)
           : index == 1 ? middle * 2 + (window >> 2 & 1)
                        : low * 2 + (window >> 3);
  }

  EXACT_INLINE BinnedSum moved_up_to(int32_t target) const {
    const int32_t by = target - window;
    const auto only_if = [](bool kept, int32_t bin) { return bin & -int32_t(kept); };
    return {target, only_if(by == 0, high), only_if(by == 0, middle) | only_if(by == 1, high),
            only_if(by == 0, low) | only_if(by == 1, middle) | only_if(by == 2, high)};
  }

  EXACT_INLINE BinnedSum operator+(const BinnedSum& other) const {
    const int32_t target = window > other.window ? window : other.window;
    const BinnedSum a = moved_up_to(target), b = other.moved_up_to(target);
    return {target, a.high + b.high, a.middle + b.middle, a.low + b.low};
  }

  // A zero total is +0.
  template <class T>
  EXACT_INLINE T rounded(BinWidth width) const {
    if (window == kSpecial) {
      const bool has_positive = high % kNegativeInfinity, has_negative = high / kNegativeInfinity;
      const float infinity = has_positive ? INFINITY : -INFINITY;
      return narrow<T>(has_positive && has_negative ? the_nan<float>() : infinity);
    }
    // The total may have 76 bits. If it has over 61, the lowest bin only rounds it to odd.
    const int32_t w = width.bits;
    const int64_t unit = int64_t(1) << w, upper = high * unit + middle + (low >> w);
    const int64_t lower = low & (unit - 1);
    const bool is_long = (upper < 0 ? -upper : upper) >> (61 - w);
    const int64_t total = is_long ? upper | (lower != 0) : upper * unit + lower;
    const uint64_t magnitude = total < 0 ? -total : total;
    const uint32_t bits = float_bits<kIs16Bit<T>>(magnitude, w * (window + is_long) - 150);
    return narrow<T>(bit_cast<float>(bits | uint32_t(total < 0) << 31));
  }

 private:
  // Of magnitude * 2^exponent, rounded to nearest or to odd. It needs no float64.
  template <bool ToOdd>
  static EXACT_INLINE uint32_t float_bits(uint64_t magnitude, int32_t exponent) {
    if (magnitude == 0) return 0;
    const int32_t zeros = leading_zeros(magnitude), biased = exponent + 63 - zeros + 127;
    if (biased >= 0xff) return Format<float>::kExponent;
    // A total is a multiple of 2^-149, as the terms are, so this drops fewer than 64 bits.
    const int32_t dropped = 40 + (biased < 1 ? 1 - biased : 0);
    const uint64_t normalised = magnitude << zeros, rest = normalised << (64 - dropped);
    const uint32_t kept = uint32_t(normalised >> dropped) + ((biased < 1 ? 0 : biased - 1) << 23);
    return ToOdd ? kept | (rest != 0) : kept + ((rest | (kept & 1)) > uint64_t(1) << 63);
  }
};

}  // namespace exact
