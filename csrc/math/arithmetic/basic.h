// Division, reciprocal and square root of floats: one IEEE operation each.
//
// float32 has more than 2p + 1 bits for both 16-bit formats, so for 16-bit operands the float32
// result, rounded again, equals one rounding.
#pragma once

#include "integer_ratio.h"

namespace exact {

template <class T, class F = Compute<T>>
struct Div : Signature<T, 2> {
  using Shortcuts = IntegerRatios<T>;
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F a, F b) { return {divide(a, b)}; }
};

template <class T, class F = Compute<T>>
struct Reciprocal : Signature<T, 1> {
  using Shortcuts = IntegerRatios<T>;
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F a) { return {1 / a}; }
};

template <class T, class F = Compute<T>>
struct Sqrt : Signature<T, 1> {
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F a) { return {root(a)}; }
};

}  // namespace exact
