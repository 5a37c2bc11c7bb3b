// exp, log, pow, their kin and the activations: the real result, rounded once.
#pragma once

#include "../family.h"
#include "pow.h"

#define EXACT_FUNCTIONS(X)                 \
  X(exp, Unary<Name::exp>::Op)             \
  X(exp2, Unary<Name::exp2>::Op)           \
  X(expm1, Unary<Name::expm1>::Op)         \
  X(log, Unary<Name::log>::Op)             \
  X(log2, Unary<Name::log2>::Op)           \
  X(log10, Unary<Name::log10>::Op)         \
  X(log1p, Unary<Name::log1p>::Op)         \
  X(sin, Unary<Name::sin>::Op)             \
  X(cos, Unary<Name::cos>::Op)             \
  X(tanh, Unary<Name::tanh>::Op)           \
  X(erf, Unary<Name::erf>::Op)             \
  X(sigmoid, Unary<Name::sigmoid>::Op)     \
  X(silu, Unary<Name::silu>::Op)           \
  X(gelu, Unary<Name::gelu>::Op)           \
  X(gelu_tanh, Unary<Name::gelu_tanh>::Op) \
  X(pow, Pow)

namespace exact {
EXACT_POINTWISE_FAMILY(Functions, functions, EXACT_FUNCTIONS);
}  // namespace exact
