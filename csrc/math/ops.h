// The list of ops. Schemas, registrations and every back end's kernels are made from it.
#pragma once

#include "basic.h"
#include "fma.h"
#include "formulas.h"
#include "integer_ratio.h"
#include "rounded_division.h"
#include "rsqrt.h"
#include "shortcuts.h"

// X(name of the operator, op as a template over the result's type)
#define EXACT_OPERATORS(X)     \
  X(div, Div)                  \
  X(floor_divide, FloorDivide) \
  X(trunc_divide, TruncDivide) \
  X(remainder, Remainder)      \
  X(fmod, Fmod)                \
  X(reciprocal, Reciprocal)    \
  X(sqrt, Sqrt)                \
  X(rsqrt, Rsqrt)              \
  X(fma, Fma)                  \
  X(lerp, Lerp)                \
  X(addcdiv, Addcdiv)          \
  X(addcmul, Addcmul)

// The operators, and the kernels that layout/kernel_choice.h may put in their place.
#define EXACT_KERNELS(X)              \
  EXACT_OPERATORS(X)                  \
  X(int32_ratio, QuickInt32Ratio)     \
  X(int64_ratio, Int64Ratio)          \
  X(uint64_ratio, UInt64Ratio)        \
  X(rsqrt_16, Rsqrt16)                \
  X(trunc_bfloat16, TruncBFloat16)    \
  X(trunc_float, TruncFloat)          \
  X(fma_bfloat16, ShortProductFma)    \
  X(floor_by_divider, FloorByDivider) \
  X(remainder_by_divider, RemainderByDivider)

namespace exact {

enum class OpId {
#define X(name, Op) name,
  EXACT_KERNELS(X)
#undef X
};

// Calls visit(Op{}) for the op `id` with results of type R, if there is one.
template <class R, class Visitor>
void visit_op(OpId id, Visitor visit) {
  switch (id) {
#define X(name, Op)                               \
  case OpId::name:                                \
    if constexpr (Op<R>::kExists) visit(Op<R>{}); \
    break;
    EXACT_KERNELS(X)
#undef X
  }
}

}  // namespace exact
