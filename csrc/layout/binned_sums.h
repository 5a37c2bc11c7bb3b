// One pass that adds rows of terms and rows of binned sums, element by element.
#pragma once

#include "../math/line_op.h"
#include "../math/sums/binned.h"

namespace exact {

struct BinnedPlan {
  struct Matrix {
    const char* data;
    int64_t rows;
  };

  // A row of sums is stored as BinnedSum::kWords rows of words. All rows are dense.
  Matrix sums, terms;
  char* out;  // may be `sums`
  int64_t length;
  BinWidth width;
  DType dtype;   // of the terms
  DType result;  // int32 for a row of sums
};

// For `Lanes` elements that are `step` apart. Only the first `count` exist. The loops over lanes
// are innermost, so that a CPU has vectors and a GPU several loads in flight.
template <class T, int Lanes>
EXACT_INLINE void add_binned(const BinnedPlan& plan, int64_t first, int step, int count) {
  int32_t windows[Lanes] = {}, highs[Lanes] = {}, middles[Lanes] = {}, lows[Lanes] = {};
  const BinWidth width = plan.width;
  const int64_t length = plan.length;
  const auto for_lanes = [&](auto visit) EXACT_LAMBDA {
    for (int lane = 0; lane < count; ++lane)
      visit(lane, BinnedSum{windows[lane], highs[lane], middles[lane], lows[lane]});
  };
  const auto add = [&](auto term_at) EXACT_LAMBDA {
    for_lanes([&](int lane, BinnedSum sum) EXACT_LAMBDA {
      sum = sum + term_at(lane * step);
      windows[lane] = sum.window, highs[lane] = sum.high;
      middles[lane] = sum.middle, lows[lane] = sum.low;
    });
  };

  for (int64_t row = 0; row < plan.sums.rows; ++row) {
    const int32_t* words =
        reinterpret_cast<const int32_t*>(plan.sums.data) + row * BinnedSum::kWords * length + first;
    add([&](int i) EXACT_LAMBDA {
      return BinnedSum::unpacked(words[i], words[length + i], words[2 * length + i]);
    });
  }
  for (int64_t row = 0; row < plan.terms.rows; ++row) {
    const T* terms = reinterpret_cast<const T*>(plan.terms.data) + row * length + first;
    add([&](int i) EXACT_LAMBDA { return BinnedSum::of(widen(terms[i]), width); });
  }

  if (plan.result == DType::int32) {
    EXACT_UNROLL
    for (int word = 0; word < BinnedSum::kWords; ++word) {
      int32_t* out = reinterpret_cast<int32_t*>(plan.out) + word * length + first;
      for_lanes([&](int lane, BinnedSum sum) EXACT_LAMBDA { out[lane * step] = sum.word(word); });
    }
    return;
  }
  visit_short_float(plan.result, [&](auto result) EXACT_LAMBDA {
    using R = decltype(result);
    R* out = reinterpret_cast<R*>(plan.out) + first;
    for_lanes([&](int lane, BinnedSum sum)
                  EXACT_LAMBDA { out[lane * step] = sum.template rounded<R>(width); });
  });
}

}  // namespace exact
