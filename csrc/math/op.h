// What the loops expect of a pointwise op.
//
// An op is a struct with a branch-free `quick`, which returns a value and whether it holds. If that
// can be false, the op sets kHasSlowPath and has a `slow`, which takes the same operands. Both work
// in the compute type; the loops widen the operands and narrow the result. Infinities, NaNs and
// zeros are ordinary data, so `quick` must hold for them.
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

// Cheaper ops for operands of which more is known than their compute type. The first whose
// `static bool accept(KernelChoice&)` is true runs in the op's place. It may add constant operands.
template <class... Ops>
struct FirstOf {};

// The base of an op, with the defaults of its traits.
template <class OperandType, int Arity, class ResultType = OperandType>
struct Signature {
  using Operand = OperandType;
  using Result = ResultType;
  using Shortcuts = FirstOf<>;
  static constexpr int kArity = Arity;
  // How many operands at the end are often numbers.
  static constexpr int kNumbers = Arity > 1;
  // Whether the op exists for these types.
  static constexpr bool kExists = kIsFloat<ResultType>;
  // Whether the CPU looks for a zero in the second operand first.
  static constexpr bool kDividesIntegers = false;
  // Whether it would feel the CPU's general loop, and so gets loops for the two commonest layouts.
  static constexpr bool kIsCheap = false;
  // Whether it is so seldom called that a GPU gets only the kernel for any layout.
  static constexpr bool kIsRare = false;
  // Whether a device without float64 refuses it, whatever the result's type.
  static constexpr bool kNeedsFloat64 = false;
  // Whether a shortcut gains nothing on a GPU, which then runs the op that it stands for.
  static constexpr bool kIsForCpu = false;
  static constexpr bool kHasSlowPath = false;
  // Whether a GPU's warp misses so often that it pays to remember which elements did.
  static constexpr bool kMissesOften = false;
  // Whether `slow` is branch-free, and harmless on any operands. The CPU then runs it on vectors.
  static constexpr bool kSlowPathVectorises = false;
  // For errors, if the public function has another name than the op.
  static constexpr const char* kPublicName = nullptr;
};

}  // namespace exact
