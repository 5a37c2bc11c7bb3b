// Each operator's arguments and shapes. Python has made most of these checks, with fuller messages,
// unless the native operator was called directly.
#include "../math/float_mode.h"
#include "line_call.h"

namespace exact {
namespace {

// As in torch, a tensor without dimensions counts as having one.
DimensionSet dimension(const View& x, int64_t dim) {
  require(dim >= 0 && dim < std::max(x.rank, 1), "a dimension is out of range");
  return DimensionSet(x.rank > 0) << dim;
}

DimensionSet first_dimensions(int count) {
  return count == kMaxRank ? ~DimensionSet(0) : (DimensionSet(1) << count) - 1;
}

double in_compute_type(double number, DType dtype) {
  const DefaultFloatMode mode;
  volatile double kept = number;  // or the conversion could move out of the mode
  if (dtype != DType::float64) kept = float(kept);
  return kept;
}

void call_sum(LineCall& call, std::string_view name, bool into) {
  call.take(kX);
  const DimensionSet along = call.next<int64_t>();
  const bool keepdim = call.next<bool>(), is_mean = name == "mean";
  if (name == "sum_over") call.plan.divisor = call.next<int64_t>();
  require(call.plan.divisor > 0, "the divisor must be positive");
  call.take_result(into);
  call.view();
  const View x = call[kX];
  require(!(along & ~first_dimensions(x.rank)), "a dimension is out of range");
  Shape shape;
  for (int d = 0; d < x.rank; ++d) {
    const bool is_summed = along >> d & 1;
    if (is_summed && is_mean) call.plan.divisor *= x.sizes[d];
    if (!is_summed || keepdim) shape.sizes[shape.rank++] = is_summed ? 1 : x.sizes[d];
  }
  call.prepare_out(shape, {});
  call.run(along, keepdim ? 0 : along);
}

void call_index_add(LineCall& call, bool into) {
  call.take(kSecond);
  const Tensor index_tensor = call.next_tensor();
  call.take(kX);
  const int64_t dim = call.next<int64_t>();
  const double alpha = call.next<double>();
  call.take_result(into);
  call.view();
  require_device(index_tensor, call.device());
  const View input = call[kSecond], source = call[kX];
  View& index = call.plan.index = index_tensor.read();
  const DimensionSet along = dimension(input, dim);
  require(index.rank <= 1 && (index.dtype == DType::int32 || index.dtype == DType::int64),
          "index must be an int32 or int64 vector");
  Shape shape = shape_of(input);
  const int64_t count = shape_of(index).count();
  if (along) shape.sizes[dim] = count;
  require(has_shape(source, shape) && (along || count == 1), "source has the wrong shape");
  static constexpr int64_t kOne[] = {1};
  if (index.rank == 0) index.sizes = index.strides = kOne;
  call.plan.rows = along ? input.sizes[dim] : 1;
  call.plan.number = in_compute_type(alpha, call.plan.dtype);
  call.prepare_out(shape_of(input), kSecond);
  call.run(along);
}

void run_rows(LineCall& call, DimensionSet along) {
  const View x = call[kX];
  int64_t length = 1;
  for (int d = 0; d < x.rank; ++d) length *= along >> d & 1 ? x.sizes[d] : 1;
  require(!is_row_wise(call.plan.op) || length < INT32_MAX,
          "a row must have fewer than 2**31 - 1 elements");
  require(!call.has(kSecond) || has_shape(call[kSecond], shape_of(x)),
          "the gradient has the wrong shape");
  // The exact pass of cumsum reads x again.
  call.prepare_out(shape_of(x), is_row_wise(call.plan.op) ? std::optional(kX) : std::nullopt);
  call.run(along);
}

void call_along_one(LineCall& call, bool is_backward, bool into) {
  call.take(kX);
  if (is_backward) call.take(kSecond);
  const int64_t dim = call.next<int64_t>();
  if (!is_backward) call.take_result(into);
  call.view();
  run_rows(call, dimension(call[kX], dim));
}

// Checks the weights, and returns the dimensions before them.
DimensionSet prepare_norm(LineCall& call, int64_t dims, double eps) {
  call.view();
  const View& x = call[kX];
  require(dims >= 0 && dims <= x.rank, "the input has too few dimensions");
  Shape shape;
  std::copy_n(x.sizes + x.rank - dims, shape.rank = dims, shape.sizes);
  for (const Role role : {kWeight, kBias})
    require(!call.has(role) || has_shape(call[role], shape), "a weight has the wrong shape");
  call.plan.number = in_compute_type(eps, DType::float32);
  return first_dimensions(x.rank - dims);
}

void call_norm(LineCall& call, bool into) {
  call.take(kX);
  call.take_optional(kWeight);
  if (call.plan.op == LineOp::layer_norm) call.take_optional(kBias);
  const int64_t dims = call.next<int64_t>();
  const double eps = call.next<double>();
  call.take_result(into);
  run_rows(call, ~prepare_norm(call, dims, eps));
}

// For rows along the last `dims` dimensions.
Shape shape_of_statistics(const LineCall& call, int dims) {
  Shape rows = shape_of(call[kX]);
  std::fill_n(rows.sizes + rows.rank - dims, dims, 1);
  return rows;
}

void add_statistics(LineCall& call, int dims) {
  static_assert(sizeof(Statistics) == sizeof(int64_t));
  call.set(kStatistics, call.allocate(shape_of_statistics(call, dims), DType::int64));
}

// Leaves the weight's gradient as the call's result.
void call_norm_backward(LineCall& call, StableIValue* gradient_of_x) {
  call.take(kX);
  call.take(kSecond);
  call.take_optional(kWeight);
  const int64_t dims = call.next<int64_t>();
  const double eps = call.next<double>();
  const bool wants_weight = call.next<bool>() && call.has(kWeight);
  const DimensionSet leading = prepare_norm(call, dims, eps);
  if (wants_weight) add_statistics(call, dims);
  run_rows(call, ~leading);
  StableIValue first;
  call.finish(&first);
  Tensor held(first);

  call.plan.op = LineOp::weight_gradient;
  call.plan.result = call.plan.weights;
  call.prepare_out(wants_weight ? shape_of(call[kWeight]) : Shape{1, {0}}, {});
  call.run(leading, leading);
  *gradient_of_x = held.release();
}

void call_listed(const LineOperator& op, bool into, StableIValue* stack, LineBackend backend) {
  LineCall call(op.op, stack, backend);
  switch (op.op) {
    case LineOp::sum: call_sum(call, op.name, into); break;
    case LineOp::index_add: call_index_add(call, into); break;
    case LineOp::rms_norm:
    case LineOp::layer_norm: call_norm(call, into); break;
    case LineOp::rms_norm_backward:
    case LineOp::layer_norm_backward: call_norm_backward(call, stack++); break;
    default: call_along_one(call, op.results != nullptr, into);
  }
  call.finish(stack);
}

}  // namespace

void call_lines(const LineOperator& op, bool into, StableIValue* stack, LineBackend backend) {
  naming_errors(op.name, [&] { call_listed(op, into, stack, backend); });
}

}  // namespace exact
