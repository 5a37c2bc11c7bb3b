// What the loops expect of an op.
//
// An op is a struct with a branch-free `quick`, which returns a value and whether it holds. If that
// can be false, the op sets kHasSlowPath and has a `slow`, which takes the same operands. Both work
// in the compute type; the loops widen the operands and narrow the result.
//
// A local struct on a quick path must not be const: GCC 12 then keeps it in memory, and leaves the
// loop scalar.
#pragma once

#include "formats.h"

namespace exact {

template <class T>
struct Quick {
  T value;
  bool holds = true;
};

template <class OperandType, int Arity, class ResultType = OperandType>
struct Signature {
  using Operand = OperandType;
  using Result = ResultType;
  static constexpr int kArity = Arity;
  static constexpr bool kHasSlowPath = false;
  // In place of `slow`, an op for the CPU alone may name another op to try next.
  using Fallback = void;
  // How many operands at the end are often numbers. The CPU has a loop for that case.
  static constexpr int kNumbers = Arity > 1;
  // Whether the op exists for these types.
  static constexpr bool kExists = kIsFloat<ResultType>;
};

template <class Op, class... Operands>
EXACT_INLINE Compute<typename Op::Result> evaluate(Operands... operands) {
  auto quick = Op::quick(operands...);
  if constexpr (Op::kHasSlowPath) {
    if (__builtin_expect(!quick.holds, 0)) return Op::slow(operands...);
  }
  return quick.value;
}

}  // namespace exact
