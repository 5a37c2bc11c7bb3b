// A run of consecutive lines.
#pragma once

#include "../math/portable.h"

namespace exact {

// std::min and std::max are not for device code.
EXACT_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
EXACT_INLINE int32_t lesser_of(int32_t a, int32_t b) { return a < b ? a : b; }
EXACT_INLINE int32_t larger_of(int32_t a, int32_t b) { return a > b ? a : b; }

// The runs of `side` lines that so many lines make.
EXACT_INLINE int32_t runs_in(int32_t lines, int32_t side) {
  return uint32_t(lines + side - 1) / side;
}

struct Range {
  int32_t first, count;

  static EXACT_INLINE Range between(int32_t first, int32_t end) {
    return {first, end > first ? end - first : 0};
  }

  EXACT_INLINE int32_t end() const { return first + count; }
  EXACT_INLINE bool has(int32_t line) const { return uint32_t(line - first) < uint32_t(count); }

  EXACT_INLINE Range within(Range other) const {
    return between(larger_of(first, other.first), lesser_of(end(), other.end()));
  }

  // The least range that holds both.
  EXACT_INLINE Range joined(Range other) const {
    if (count == 0 || other.count == 0) return count == 0 ? other : *this;
    return between(lesser_of(first, other.first), larger_of(end(), other.end()));
  }

  // The runs of `side` lines that it touches, and those that it covers.
  EXACT_INLINE Range runs(int32_t side) const {
    return count == 0 ? Range{0, 0} : between(uint32_t(first) / side, runs_in(end(), side));
  }
  EXACT_INLINE Range whole_runs(int32_t side) const {
    return count == 0 ? Range{0, 0} : between(runs_in(first, side), uint32_t(end()) / side);
  }
};

}  // namespace exact
