#include "operands.h"

#include "../layout/overlap.h"
#include "../layout/result.h"

namespace exact {
namespace {

Shape result_shape(const Inputs& inputs) {
  if (const auto shape = broadcast_shape(inputs)) return *shape;
  std::string shapes;
  for (const View& input : inputs)
    shapes += (shapes.empty() ? "" : ", ") + describe(input.rank, input.sizes);
  refuse("the shapes " + shapes + " do not broadcast");
}

}  // namespace

Operands::Operands(const StableIValue* stack, int arity, const StableIValue* given_out)
    : arity_(arity), into_(given_out != nullptr) {
  for (int k = 0; k < arity; ++k) tensors_[k] = Tensor(stack[k]);
  if (into_) out_ = Tensor(*given_out);
}

void Operands::view(std::optional<DType> out_as) {
  out_as_ = out_as;
  // First, because a write may move the storage that `out` shares with an input.
  if (into_) out = out_.write(out_as);
  for (; inputs.count < arity_; ++inputs.count)
    inputs.views[inputs.count] = tensors_[inputs.count].read();
}

Device Operands::prepare_out(int32_t torch_dtype) {
  const Device device = common_device();
  const Shape shape = result_shape(inputs);
  if (into_) {
    check_out(shape);
  } else {
    int64_t strides[kMaxRank];
    choose_strides(shape, inputs, strides);
    out_ = Tensor::allocate(shape, strides, torch_dtype, device);
    out = out_.write(out_as_);
  }
  return device;
}

// A 0-dim CPU tensor may be mixed with tensors of any one device.
Device Operands::common_device() const {
  Device device = (into_ ? out_ : tensors_[0]).device();
  for (int k = 0; k < inputs.count && !into_ && device.is_cpu(); ++k) device = tensors_[k].device();
  for (int k = 0; k < inputs.count; ++k) {
    const View& input = inputs.views[k];
    if (!(input.on_host && input.rank == 0)) require_device(tensors_[k], device);
  }
  return device;
}

void Operands::check_out(const Shape& shape) const {
  require_writable(out, shape);
  if (out.extent() == 0) return;
  for (const View& input : inputs) {
    if (input.on_host == out.on_host && overlaps_partly(out, input)) {
      refuse("out overlaps an input; it must be exactly that input, or share no element with it");
    }
  }
}

}  // namespace exact
