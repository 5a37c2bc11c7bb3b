// The tensors of one call whose inputs broadcast to the shape of its result.
#pragma once

#include <optional>

#include "checks.h"

namespace exact {

class Operands {
 public:
  // Takes ownership of the stack's first `arity` handles, and of `out` if there is one.
  Operands(const StableIValue* stack, int arity, const StableIValue* given_out);

  // Fills in `inputs`, and `out` if it was given. With `out_as`, its dtype is taken to be that.
  void view(std::optional<DType> out_as = {});
  // Checks devices, shapes and overlap, and allocates `out` with this dtype of torch's if need be.
  Device prepare_out(int32_t torch_dtype);

  const Tensor& out_tensor() const { return out_; }
  StableIValue release_out() { return out_.release(); }

  Inputs inputs;
  View out{};

 private:
  Device common_device() const;
  void check_out(const Shape& shape) const;

  Tensor tensors_[kMaxInputs], out_;
  int arity_;
  bool into_;
  std::optional<DType> out_as_;
};

}  // namespace exact
