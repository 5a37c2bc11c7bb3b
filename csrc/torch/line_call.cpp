#include "line_call.h"

#include <algorithm>

#include "../layout/overlap.h"

namespace exact {
namespace {

constexpr Role kInputs[] = {kX, kSecond, kWeight, kBias};

// The dimensions of `set` that are not `dropped`, numbered without those.
DimensionSet without(DimensionSet set, DimensionSet dropped) {
  DimensionSet kept = 0;
  for (int d = 0, own = 0; d < kMaxRank; ++d) {
    if (!(dropped >> d & 1)) kept |= (set >> d & 1) << own++;
  }
  return kept;
}

}  // namespace

LineCall::LineCall(LineOp op, StableIValue* stack, LineBackend backend)
    : next_(stack), backend_(backend) {
  plan.op = op;
  plan.scratch = [this](int64_t bytes) {
    return held_.emplace_back(allocate({1, {bytes}}, DType::uint8)).write().data;
  };
}

void LineCall::take_optional(Role role) {
  if (const auto handle = next<std::optional<StableIValue>>()) tensors_[role] = Tensor(*handle);
}

void LineCall::take_result(bool into) {
  result_dtype_ = int32_t(*next_++);
  if ((into_ = into)) take(kOut);
}

void LineCall::view() {
  device_ = tensors_[kX].device();
  // `out` is first, because a write may move the storage that it shares with an input.
  for (int role = kOut; role < kRoles; ++role) {
    if (!tensors_[role]) continue;
    require_device(tensors_[role], device_);
    views_[role] = role == kOut ? tensors_[role].write() : tensors_[role].read();
  }
  plan.dtype = views_[kX].dtype;
  plan.result = result_dtype_ ? from_torch_dtype(*result_dtype_) : plan.dtype;
  plan.weights = views_[has(kWeight) ? kWeight : has(kBias) ? kBias : kX].dtype;
  // Python has checked all this, unless the native operator was called directly.
  const bool valid = is_float(plan.dtype) && is_float(plan.result) &&
                     (plan.dtype != DType::float64 || !is_row_wise(plan.op)) &&
                     (plan.result == plan.dtype || plan.op == LineOp::sum) &&
                     (!has(kSecond) || views_[kSecond].dtype == plan.dtype) &&
                     (plan.weights == plan.dtype || plan.weights == DType::float32) &&
                     (!has(kBias) || views_[kBias].dtype == plan.weights) &&
                     (!into_ || is_float(views_[kOut].dtype));
  if (!valid) refuse("these dtypes do not go together");
}

void LineCall::set(Role role, Tensor tensor) {
  views_[role] = tensor.write();
  std::swap(tensors_[role], tensor);
  if (tensor) held_.push_back(std::move(tensor));
}

void LineCall::make_dense(Role role, DimensionSet along) {
  const View& view = views_[role];
  Tensor copy = allocate(shape_of(view), view.dtype, along);
  copy.copy_from(tensors_[role]);
  set(role, std::move(copy));
}

void LineCall::prepare_out(const Shape& shape, std::optional<Role> in_place) {
  if (!into_) return set(kOut, allocate(shape, plan.result));
  check_out(shape);
  bool needs_stand_in = views_[kOut].dtype != plan.result;
  for (const Role role : kInputs)
    needs_stand_in |= role != in_place && has(role) && views_[role].data == views_[kOut].data;
  if (needs_stand_in) stage_out(0);
}

void LineCall::check_out(const Shape& shape) const {
  const View& out = views_[kOut];
  require_writable(out, shape);
  if (out.extent() == 0) return;
  for (const Role role : kInputs) {
    const View& input = views_[role];
    if (!has(role) || input.extent() == 0) continue;
    if (input.data == out.data ? !has_shape(input, shape) || overlaps_partly(out, input)
                               : overlaps_partly(out, input))
      refuse("out overlaps an input; it must be exactly that input, or share no element with it");
  }
}

void LineCall::stage_out(DimensionSet innermost) {
  Tensor stand_in = allocate(shape_of(views_[kOut]), plan.result, innermost);
  if (!given_out_) given_out_ = std::move(tensors_[kOut]);
  set(kOut, std::move(stand_in));
}

void LineCall::plan_loops(DimensionSet along, DimensionSet dropped) {
  const View& x = views_[kX];
  int64_t strides[kRoles][kMaxRank];
  const int64_t* rows[kRoles] = {};
  for (int role = 0; role < kRoles; ++role) {
    if (!tensors_[role]) continue;
    const View& view = views_[role];
    plan.data[role] = view.data;
    rows[role] = strides[role];
    for (int d = 0, own = 0; d < x.rank; ++d) {
      const bool is_dropped = role == kOut && dropped >> d & 1;
      strides[role][d] = is_dropped     ? 0
                         : role == kOut ? view.stride_in(view.rank, own++)
                                        : view.stride_in(x.rank, d);
    }
  }
  exact::plan_loops(plan, x, along, rows);
  if (plan.op == LineOp::index_add && along != 0) {
    // If the source has only one row, its loop is dropped, and with it the other operands' strides.
    for (const Role role : {kOut, kSecond})
      plan.along.strides[role][0] = strides[role][__builtin_ctzll(along)];
  }
}

void LineCall::run(DimensionSet along, DimensionSet dropped) {
  if (views_[kOut].extent() == 0 && plan.op != LineOp::index_add) return;
  plan_loops(along, dropped);
  if (!plan.is_regular()) {
    for (const Role role : kInputs) {
      if (has(role)) make_dense(role, role < kWeight ? along : 0);
    }
    stage_out(without(along, dropped));
    plan_loops(along, dropped);
  }
  backend_.run_lines(plan, device_);
}

void LineCall::copy_to_out() const {
  const View out = given_out_.write();
  if (out.dtype == plan.result) return given_out_.copy_from(tensors_[kOut]);
  if (out.extent() != 0) cast_result(views_[kOut], out, device_, backend_.run_plan);
}

void LineCall::finish(StableIValue* result) {
  if (given_out_) {
    copy_to_out();
    std::swap(tensors_[kOut], given_out_);
    held_.push_back(std::move(given_out_));
  }
  if (!into_) *result = tensors_[kOut].release();
}

}  // namespace exact
