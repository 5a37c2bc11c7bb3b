// An op on one pack of each operand.
#pragma once

#include <utility>

#include "../math/op.h"
#include "pack.h"

namespace exact::gpu {

// Runs the quick path again to learn whether it holds, so that the kernel need not keep each
// element's flag in a register.
template <class Op, class... Operands>
EXACT_RARE Compute<typename Op::Result> fix_up(Operands... operands) {
  const auto quick = Op::quick(operands...);
  return quick.holds ? quick.value : Op::slow(operands...);
}

template <class Op, class... Operands>
EXACT_RARE Compute<typename Op::Result> redo(Operands... operands) {
  return Op::slow(operands...);
}

template <class Op, class C, int Length, size_t... K>
EXACT_INLINE Pack<typename Op::Result, Length> evaluate_pack(
    const C (&operands)[Op::kArity][Length], std::index_sequence<K...>) {
  Compute<typename Op::Result> results[Length];
  bool holds[Length], all_hold = true;
#pragma unroll
  for (int i = 0; i < Length; ++i) {
    const auto quick = Op::quick(operands[K][i]...);
    results[i] = quick.value;
    all_hold &= holds[i] = quick.holds;
  }
  if constexpr (Op::kHasSlowPath) {
    if (__builtin_expect(!all_hold, 0)) {
#pragma unroll
      for (int i = 0; i < Length; ++i) {
        if constexpr (Op::kMissesOften) {
          if (!holds[i]) results[i] = redo<Op>(operands[K][i]...);
        } else {
          results[i] = fix_up<Op>(operands[K][i]...);
        }
      }
    }
  }
  return narrow_pack<typename Op::Result>(results);
}

}  // namespace exact::gpu
