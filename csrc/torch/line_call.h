// The tensors of one call of a sum or a row-wise op: their common checks, their copies and their
// plan.
#pragma once

#include <vector>

#include "checks.h"
#include "lines.h"

namespace exact {

class LineCall {
 public:
  LineCall(LineOp op, StableIValue* stack, LineBackend backend);

  // Each takes ownership of the next argument. Take them all before any check, or some would leak.
  void take(Role role) { tensors_[role] = next_tensor(); }
  void take_optional(Role role);
  Tensor next_tensor() { return Tensor(*next_++); }
  template <class T>
  T next() {
    return torch::stable::detail::to<T>(*next_++);
  }
  // The result's dtype and, for `_into`, `out`.
  void take_result(bool into);

  // Fills in the views and the dtypes, and checks the devices.
  void view();
  Device device() const { return device_; }
  bool has(Role role) const { return bool(tensors_[role]); }
  const View& operator[](Role role) const { return views_[role]; }

  // Replaces an input by a dense copy, with the dimensions `along` innermost.
  void make_dense(Role role, DimensionSet along);
  // Allocates the result, or checks `out`. The kernels can write over the input `in_place`.
  void prepare_out(const Shape& shape, std::optional<Role> in_place);
  // Runs the op on kX's shape. The result lacks the dimensions in `dropped`, and the other operands
  // may lack only leading ones.
  void run(DimensionSet along, DimensionSet dropped = 0);
  // Puts the result on the stack, unless it was written to `out`.
  void finish(StableIValue* result);

  StableIValue release(Role role) { return tensors_[role].release(); }

  // For a second op on the same operands.
  void set(Role role, Tensor tensor);
  Tensor allocate(const Shape& shape, DType dtype, DimensionSet innermost = 0) const {
    return Tensor::dense(shape, dtype, device_, innermost);
  }

  LinePlan plan;

 private:
  void check_out(const Shape& shape) const;
  void stage_out(DimensionSet innermost);
  void plan_loops(DimensionSet along, DimensionSet dropped);
  void copy_to_out() const;

  StableIValue* next_;
  LineBackend backend_;
  Device device_{};
  std::optional<int32_t> result_dtype_;
  bool into_ = false;
  Tensor tensors_[kRoles];
  View views_[kRoles] = {};
  Tensor given_out_;          // the caller's `out`, if the kernels write to a temporary
  std::vector<Tensor> held_;  // scratch memory, and what views may still point to
};

}  // namespace exact
