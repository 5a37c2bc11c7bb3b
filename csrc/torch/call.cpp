#include "call.h"

#include "../layout/kernel_choice.h"
#include "operands.h"

namespace exact {
namespace {

bool can_cast(DType from, DType to) {
  return to != DType::boolean && to != DType::uint64 && (is_float(to) || !is_float(from));
}

void call(const Operator& op, bool into, StableIValue* stack, RunPlan* run) {
  Operands operands(stack, op.arity, into ? &stack[op.arity + 1] : nullptr);
  const DType result = from_torch_dtype(int32_t(stack[op.arity]));
  operands.view();
  const KernelChoice choice(op.kernel, result, operands.inputs);
  bool valid = choice.exists;
  for (const View& input : operands.inputs) valid &= can_cast(input.dtype, result);
  if (!valid)
    refuse(std::string("these operands cannot give a result of dtype ") + name_of(result));
  if (into && !can_cast(result, operands.out.dtype)) {
    refuse(std::string("the result's dtype ") + name_of(result) +
           " cannot be cast to out's dtype " + name_of(operands.out.dtype));
  }
  const Device device = operands.prepare_out(int32_t(stack[op.arity]));
  if (operands.out.extent() != 0) {
    Plan plan = make_plan(choice.kernel, result, operands.out, choice.inputs);
    plan.in_float64 |= choice.needs_float64;
    run(plan, device, !into);
  }
  if (!into) stack[0] = operands.release_out();
}

}  // namespace

// Divides by 1, which casts as a pointwise op does for its `out`, and gives the contract's NaN.
void cast_result(const View& result, const View& out, Device device, RunPlan* run) {
  int64_t one = 1;
  const View number{reinterpret_cast<char*>(&one), DType::int64, 0, nullptr, nullptr, true};
  run(make_plan({Arithmetic::kId, Arithmetic::div}, result.dtype, out, {2, {result, number}}),
      device, false);
}

void call_operator(const Operator& op, bool into, StableIValue* stack, RunPlan* run) {
  naming_errors(op.public_name, [&] { call(op, into, stack, run); });
}

}  // namespace exact
