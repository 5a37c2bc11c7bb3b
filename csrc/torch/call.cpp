#include "call.h"

#include <algorithm>
#include <stdexcept>

#include "../layout/kernel_choice.h"
#include "../layout/overlap.h"
#include "../layout/result.h"

namespace exact {
namespace {

[[noreturn]] void refuse(const std::string& cause) { throw std::runtime_error(cause); }

// A CPU tensor without dimensions may stand beside tensors of any one device.
Device common_device(const Tensor* tensors, const Inputs& inputs, const Tensor* out) {
  Device device = (out ? *out : tensors[0]).device();
  for (int k = 0; k < inputs.count && !out && device.is_cpu(); ++k) device = tensors[k].device();
  for (int k = 0; k < inputs.count; ++k) {
    const View& input = inputs.views[k];
    if (!(input.on_host && input.rank == 0) && tensors[k].device() != device) {
      refuse("expected all tensors on one device, but found " + tensors[k].device().name() +
             " and " + device.name());
    }
  }
  return device;
}

Shape result_shape(const Inputs& inputs) {
  if (const auto shape = broadcast_shape(inputs)) return *shape;
  std::string shapes;
  for (const View& input : inputs)
    shapes += (shapes.empty() ? "" : ", ") + describe(input.rank, input.sizes);
  refuse("the shapes " + shapes + " do not broadcast");
}

bool can_cast(DType from, DType to) {
  return to != DType::boolean && to != DType::uint64 && (is_float(to) || !is_float(from));
}

void check_types(const KernelChoice& choice, const Inputs& inputs, DType result) {
  bool valid = choice.exists;
  for (const View& input : inputs) valid &= can_cast(input.dtype, result);
  if (!valid)
    refuse(std::string("these operands cannot give a result of dtype ") + name_of(result));
}

void check_out(const View& out, const Shape& shape, DType result, const Inputs& inputs) {
  if (!can_cast(result, out.dtype)) {
    refuse(std::string("the result's dtype ") + name_of(result) +
           " cannot be cast to out's dtype " + name_of(out.dtype));
  }
  if (!std::equal(out.sizes, out.sizes + out.rank, shape.sizes, shape.sizes + shape.rank)) {
    refuse("out has shape " + describe(out.rank, out.sizes) + ", but the result has shape " +
           describe(shape.rank, shape.sizes));
  }
  if (out.extent() == 0) return;
  if (overlaps_itself(out)) refuse("out overlaps itself in memory; is it an expanded tensor?");
  for (const View& input : inputs) {
    if (input.on_host == out.on_host && overlaps_partly(out, input)) {
      refuse("out overlaps an input; it must be exactly that input, or share no element with it");
    }
  }
}

void call(const Operator& op, bool into, StableIValue* stack, RunPlan* run) {
  const int arity = op.arity;
  Tensor tensors[kMaxInputs], out;
  for (int k = 0; k < arity; ++k) tensors[k] = Tensor(stack[k]);
  if (into) out = Tensor(stack[arity + 1]);
  const DType result = from_torch_dtype(int32_t(stack[arity]));

  // First, because a write may move the storage that `out` shares with an input.
  View destination = into ? out.write() : View{};
  Inputs inputs;
  for (; inputs.count < arity; ++inputs.count)
    inputs.views[inputs.count] = tensors[inputs.count].read();
  const KernelChoice choice(op.kernel, result, inputs);
  check_types(choice, inputs, result);
  const Device device = common_device(tensors, inputs, into ? &out : nullptr);
  const Shape shape = result_shape(inputs);
  if (into) {
    check_out(destination, shape, result, inputs);
  } else {
    int64_t strides[kMaxRank];
    choose_strides(shape, inputs, strides);
    out = Tensor::allocate(shape, strides, result, device);
    destination = out.write();
  }
  if (destination.extent() != 0) {
    run(make_plan(choice.kernel, result, destination, choice.inputs), device, !into);
  }
  if (!into) stack[0] = out.release();
}

}  // namespace

void call_operator(const Operator& op, bool into, StableIValue* stack, RunPlan* run) {
  try {
    call(op, into, stack, run);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string("exact_ops.") + op.public_name + ": " + error.what());
  }
}

}  // namespace exact
