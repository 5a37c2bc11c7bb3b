#include "adam_update.h"

#include "../math/float_mode.h"

namespace exact {
namespace {

// Python's `**` calls pow. A compiler may turn pow(x, 0.5) into sqrt(x), which can differ from it.
double (*volatile const python_power)(double, double) = std::pow;

template <class F>
AdamScalars<F> rounded(const AdamScalars<double>& s) {
  return {F(s.decay),         F(s.lerp_weight),     F(s.beta2),
          F(s.square_weight), F(s.root_correction), F(s.eps),
          F(s.step_size),     F(s.gradient_sign),   s.decays_gradient};
}

// Not inlined, so that no arithmetic can move out of the caller's floating-point mode.
EXACT_RARE void set_scalars(AdamUpdate& update, const AdamOptions& options, double step) {
  const auto [lr, beta1, beta2, eps, weight_decay, decoupled, amsgrad, maximize] = options;
  AdamScalars<double> s;
  s.decays_gradient = weight_decay != 0 && !decoupled;
  s.decay = weight_decay == 0 ? 1 : decoupled ? 1 - lr * weight_decay : weight_decay;
  s.lerp_weight = 1 - beta1;
  s.beta2 = beta2;
  s.square_weight = 1 - beta2;
  s.root_correction = python_power(1 - python_power(beta2, step), 0.5);
  s.eps = eps;
  s.step_size = -(lr / (1 - python_power(beta1, step)));
  s.gradient_sign = maximize ? -1 : 1;
  update.scalars = {rounded<float>(s), s};
}

}  // namespace

AdamUpdate make_adam_update(const View* operands, const AdamOptions& options, double step) {
  const View& param = operands[kParam];
  Inputs others;
  for (int k = kGrad; k < adam_operands(options.amsgrad); ++k)
    others.views[others.count++] = operands[k];
  const Plan plan = make_plan(KernelId{}, param.dtype, param, others);  // for its loops alone

  AdamUpdate update{param.dtype, options.amsgrad, {}, plan.shape.count(), {}, nullptr};
  bool dense = plan.shape.sizes[0] == update.count;
  for (int k = 0; k <= plan.arity; ++k) {
    update.data[k] = operands[k].data;
    dense &= plan.operands[k].strides[0] == 1 || update.count == 1;
  }
  if (!dense) update.strided = std::make_unique<Plan>(plan);
  const DefaultFloatMode mode;
  set_scalars(update, options, step);
  return update;
}

}  // namespace exact
