// An op on one pack of each operand.
#pragma once

#include <utility>

#include "../math/op.h"
#include "pack.h"

namespace exact::gpu {

template <class Op, class... Operands>
EXACT_RARE Compute<typename Op::Result> mend(Operands... operands) {
  return evaluate<Op>(operands...);
}

template <class Op, class C, int Length, size_t... K>
EXACT_INLINE Pack<typename Op::Result, Length> evaluate_pack(
    const C (&operands)[Op::kArity][Length], std::index_sequence<K...>) {
  Compute<typename Op::Result> results[Length];
  bool holds = true;
#pragma unroll
  for (int i = 0; i < Length; ++i) {
    const auto quick = Op::quick(operands[K][i]...);
    results[i] = quick.value;
    holds &= quick.holds;
  }
  if constexpr (Op::kHasSlowPath) {
    if (__builtin_expect(!holds, 0)) {
#pragma unroll
      for (int i = 0; i < Length; ++i) results[i] = mend<Op>(operands[K][i]...);
    }
  }
  return narrow_pack<typename Op::Result>(results);
}

}  // namespace exact::gpu
