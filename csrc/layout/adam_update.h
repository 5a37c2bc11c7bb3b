// An Adam step of one parameter, as the back ends take it.
#pragma once

#include <array>
#include <memory>
#include <tuple>
#include <vector>

#include "../math/adam.h"
#include "plan.h"

namespace exact {

// A parameter's tensors, in this order everywhere. Only amsgrad has the last.
enum AdamOperand { kParam, kGrad, kExpAvg, kExpAvgSq, kMaxExpAvgSq, kMaxAdamOperands };

constexpr int adam_operands(bool amsgrad) { return amsgrad ? kMaxAdamOperands : kMaxExpAvgSq; }

struct AdamOptions {
  double lr, beta1, beta2, eps, weight_decay;
  bool decoupled_weight_decay, amsgrad, maximize;
};

struct AdamUpdate {
  DType dtype;
  bool amsgrad;
  std::tuple<AdamScalars<float>, AdamScalars<double>> scalars;  // rounded to each compute type
  int64_t count;
  std::array<char*, kMaxAdamOperands> data;
  // Null in the usual case: each operand is `count` adjacent elements, all in the same order.
  std::unique_ptr<Plan> strided;

  template <class T>
  const AdamScalars<Compute<T>>& scalars_for() const {
    return std::get<AdamScalars<Compute<T>>>(scalars);
  }
};

// The operands have one shape and float type, and are not empty. `step` counts from 1.
AdamUpdate make_adam_update(const View* operands, const AdamOptions& options, double step);

}  // namespace exact
