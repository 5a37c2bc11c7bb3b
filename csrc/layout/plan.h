// A plan is a call reduced to nested loops: broadcast, innermost first, and as few as possible.
#pragma once

#include "../math/family.h"
#include "view.h"

namespace exact {

struct Operand {
  char* data;
  DType dtype;
  bool on_host;
  int64_t strides[kMaxRank];  // in elements; 0 where it is broadcast
};

struct Plan {
  KernelId kernel;
  DType result;        // the op rounds to this type, and the store casts that to the type of `out`
  Shape shape;         // at least two dimensions, of which only padding has size 1
  bool in_float64;     // whether the kernel computes in float64
  double settings[2];  // scalar arguments that are not operands, such as quantize's bounds
  int arity;
  Operand operands[1 + kMaxInputs];  // `out`, then the inputs

  const Operand& out() const { return operands[0]; }
  const Operand& input(int k) const { return operands[1 + k]; }
};

// `out` has the broadcast shape of the inputs, and is not empty.
Plan make_plan(KernelId kernel, DType result, const View& out, const Inputs& inputs);

// The outer dimension along which some input lies closer in memory than along the innermost, as a
// transposed one does; 0 if there is none. Such a plan is best walked in tiles.
int transposed_dimension(const Plan& plan);

}  // namespace exact
