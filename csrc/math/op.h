// What the loops expect of a pointwise op.
//
// An op is a struct with a branch-free fast path, `quick`, which returns a value and a flag,
// `holds`, that says whether the value is correct. If the flag can be false, the op sets
// kHasSlowPath and has a function `slow` of the same operands. Both work in the compute type; the
// loops widen the operands and narrow the result. Infinities, NaNs and zeros are common in real
// data, so `quick` must handle them.
//
// A local struct on a quick path must not be const: GCC 12 then keeps it in memory, and leaves the
// loop scalar.
#pragma once

#include "dtype.h"

namespace exact {

template <class T>
struct Quick {
  T value;
  bool holds = true;
};

// An op's shortcuts: cheaper ops for special operands, such as all bfloat16, or a divisor that is a
// Python number. The first whose `static bool accept(KernelChoice&)` returns true runs in the op's
// place. `accept` may add constant operands.
template <class... Ops>
struct FirstOf {};

// The base of an op, with the defaults of its traits.
template <class OperandType, int Arity, class ResultType = OperandType>
struct Signature {
  using Operand = OperandType;
  using Result = ResultType;
  using Shortcuts = FirstOf<>;
  static constexpr int kArity = Arity;
  // How many of the last operands are often Python numbers.
  static constexpr int kNumbers = Arity > 1;
  // Whether the op exists for these types.
  static constexpr bool kExists = kIsFloat<ResultType>;
  // Whether the CPU first checks the second operand for zeros, to raise an error.
  static constexpr bool kDividesIntegers = false;
  // Whether the op is so cheap that the overhead of the CPU's general loop would show. It then gets
  // loops of its own for the two commonest layouts.
  static constexpr bool kIsCheap = false;
  // Whether the op is called so seldom that a GPU gets only the general kernel, for any layout.
  static constexpr bool kIsRare = false;
  // Whether a device without float64 refuses it, whatever the result's type.
  static constexpr bool kNeedsFloat64 = false;
  // Whether a shortcut gains nothing on a GPU, which then runs the op that it stands for.
  static constexpr bool kIsForCpu = false;
  static constexpr bool kHasSlowPath = false;
  // Whether `quick` fails so often in a GPU's warp that it pays to keep each element's flag.
  static constexpr bool kMissesOften = false;
  // Whether `slow` is branch-free, and harmless on any operands. The CPU then runs it on vectors.
  static constexpr bool kSlowPathVectorises = false;
  // For errors, if the public function has another name than the op.
  static constexpr const char* kPublicName = nullptr;
};

}  // namespace exact
