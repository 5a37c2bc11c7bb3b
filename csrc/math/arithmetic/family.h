// Division in all its kinds, the roots and fma: the real result, rounded once.
#pragma once

#include "../family.h"
#include "basic.h"
#include "fma.h"
#include "rounded_division.h"
#include "rsqrt.h"

#define EXACT_ARITHMETIC(X)    \
  X(div, Div)                  \
  X(floor_divide, FloorDivide) \
  X(trunc_divide, TruncDivide) \
  X(remainder, Remainder)      \
  X(fmod, Fmod)                \
  X(reciprocal, Reciprocal)    \
  X(sqrt, Sqrt)                \
  X(rsqrt, Rsqrt)              \
  X(fma, Fma)

namespace exact {
EXACT_POINTWISE_FAMILY(Arithmetic, arithmetic, EXACT_ARITHMETIC);
}  // namespace exact
