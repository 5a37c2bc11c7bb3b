// torch.matmul's rules for shapes. Python has made most of these checks, with fuller messages,
// unless the native operator was called itself.
#include "products.h"

#include <algorithm>

#include "../layout/overlap.h"
#include "../layout/result.h"
#include "checks.h"

namespace exact {
namespace {

bool is_short_float(DType dtype) { return is_float(dtype) && dtype != DType::float64; }

// A factor as a batch of matrices. A vector is one line, which the result has no dimension for.
struct Factor {
  View batch;
  bool has_lines;
  int64_t lines, terms;
  Matrix matrix;

  Factor(const View& view, bool lines_are_last) : batch(view), has_lines(view.rank > 1) {
    require(view.rank > 0, "both operands need at least one dimension");
    batch.rank = std::max(view.rank - 2, 0);
    const int of_lines = view.rank - 2 + lines_are_last;
    const int of_terms = has_lines ? view.rank - 1 - lines_are_last : 0;
    lines = has_lines ? view.sizes[of_lines] : 1;
    terms = view.sizes[of_terms];
    matrix = {view.data, view.dtype, size_of(view.dtype),
              has_lines ? view.stride_in(view.rank, of_lines) : 0,
              view.stride_in(view.rank, of_terms)};
  }
};

Shape result_shape(const Factor& a, const Factor& b) {
  std::optional<Shape> shape = broadcast_shape({2, {a.batch, b.batch}});
  require(shape && a.terms == b.terms, "the operands' shapes do not match");
  require(a.terms < int64_t(1) << 34, "a result must have fewer than 2**34 terms");
  for (const Factor* own : {&a, &b}) {
    if (own->has_lines) shape->sizes[shape->rank++] = own->lines;
  }
  return *shape;
}

ProductPlan plan_products(const Factor& a, const Factor& b, const View& bias, const View& out) {
  const int batch_rank = std::max(a.batch.rank, b.batch.rank);
  const auto like_result = [&](const View& view) {
    return Matrix{view.data, view.dtype, size_of(view.dtype),
                  a.has_lines ? view.stride_in(out.rank, batch_rank) : 0,
                  b.has_lines ? view.stride_in(out.rank, out.rank - 1) : 0};
  };
  ProductPlan plan;
  plan.first = {a.matrix, b.matrix, like_result(bias), like_result(out),
                a.lines,  b.lines,  a.terms,           {}};
  for (int d = batch_rank - 1; d >= 0; --d) {
    plan.batch.push_back({out.sizes[d], a.batch.stride_in(batch_rank, d),
                          b.batch.stride_in(batch_rank, d), bias.stride_in(out.rank, d),
                          out.stride_in(out.rank, d)});
  }
  return plan;
}

// `pairs` is dense, and ends in a dimension of 2. `strides` receives those of the view.
View as_bounded(View pairs, int64_t* strides) {
  --pairs.rank;
  for (int d = 0; d < pairs.rank; ++d) strides[d] = pairs.strides[d] / 2;
  pairs.strides = strides;
  return pairs;
}

void call(const ProductOperator& op, bool into, StableIValue* stack, RunProducts* run,
          RunPlan* run_plan) {
  using torch::stable::detail::to;
  const auto given_bias = op.is_linear ? to<std::optional<StableIValue>>(stack[2]) : std::nullopt;
  const Tensor tensors[] = {Tensor(stack[0]), Tensor(stack[1]), Tensor(given_bias.value_or(0))};
  const Tensor given_out(into ? stack[4] : 0);
  const DType dtype = from_torch_dtype(int32_t(stack[3]));
  const Device device = tensors[0].device();

  // First, because a write may move the storage that `out` shares with an input.
  const View given = into ? given_out.write() : View{};
  Inputs inputs;
  for (const Tensor& tensor : tensors) {
    if (!tensor) continue;
    require_device(tensor, device);
    const View& view = inputs.views[inputs.count++] = tensor.read();
    require(is_short_float(view.dtype), "the operands must be float16, bfloat16 or float32");
  }
  const DType first = inputs.views[0].dtype, second = inputs.views[1].dtype;
  require(first == second || size_of(first) != size_of(second), "float16 and bfloat16 do not mix");
  const bool is_unrounded = dtype == DType::float64;
  require(is_float(dtype) && !(into && (is_unrounded || !is_float(given.dtype))),
          "these dtypes do not go together");

  const Factor a(inputs.views[0], false), b(inputs.views[1], !op.is_linear);
  Shape shape = result_shape(a, b);
  const View bias = tensors[2] ? inputs.views[2] : View{nullptr, DType::float32, 0, {}, {}, false};
  require(bias.rank <= shape.rank, "bias has too many dimensions");
  for (int d = 1; d <= bias.rank; ++d) {
    const int64_t size = bias.sizes[bias.rank - d];
    require(size == 1 || size == shape.sizes[shape.rank - d], "bias has the wrong shape");
  }
  if (into) {
    require_device(given_out, device);
    require_writable(given, shape);
    for (const View& input : inputs) {
      require(given.extent() == 0 || input.extent() == 0 ||
                  (given.data != input.data && !overlaps_partly(given, input)),
              "out overlaps an input; it must share no element with one");
    }
  }

  Tensor made;
  if (is_unrounded) {
    require(shape.rank < kMaxRank, "the result has too many dimensions");
    shape.sizes[shape.rank++] = 2;
  }
  if (!into || given.dtype != dtype) made = Tensor::dense(shape, dtype, device);
  int64_t strides[kMaxRank];
  const View out = !made ? given : is_unrounded ? as_bounded(made.write(), strides) : made.write();
  if (out.extent() != 0) {
    ProductPlan plan = plan_products(a, b, bias, out);
    plan.first.hiding.in_a = !op.is_linear && to<bool>(stack[2]);
    if (is_unrounded) plan.first.out.element_bytes = sizeof(Bounded);
    std::vector<Tensor> scratch;
    plan.scratch = [&](int64_t bytes) {
      return scratch.emplace_back(Tensor::dense({1, {bytes}}, DType::uint8, device)).write().data;
    };
    plan.simplify();
    run(plan, device);
    if (into && made) cast_result(out, given, device, run_plan);
  }
  if (!into) stack[0] = made.release();
}

}  // namespace

void call_product(const ProductOperator& op, bool into, StableIValue* stack, RunProducts* run,
                  RunPlan* run_plan) {
  naming_errors(op.name, [&] { call(op, into, stack, run, run_plan); });
}

}  // namespace exact
