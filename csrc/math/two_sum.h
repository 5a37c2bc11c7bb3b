// A sum together with its rounding error (Knuth), which is exact unless something overflows.
#pragma once

#include "portable.h"

namespace exact {

template <class F>
struct ExactSum {
  F sum, error;
};

template <class F>
EXACT_INLINE ExactSum<F> two_sum(F a, F b) {
  const F sum = a + b;
  const F b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

}  // namespace exact
