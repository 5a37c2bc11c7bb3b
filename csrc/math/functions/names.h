// The functions by name, and what their arithmetic needs whatever type it works on.
#pragma once

#include "../formats.h"
#include "coefficients.h"
#include "fixed_point.h"

namespace exact {

enum class Name {
  exp,
  exp2,
  expm1,
  log,
  log2,
  log10,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  pow,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
};

inline constexpr double kInfinity = __builtin_inf(), kNan = __builtin_nan("");

}  // namespace exact
