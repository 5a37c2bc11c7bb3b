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

// The groups take the place of the batch. Where they cut the rows, the result has no batch.
Shape grouped_batch(const Factor& a, const Factor& b, const View& ends) {
  require(ends.dtype == DType::int32 && ends.rank == 1, "offs must be a vector of int32");
  require(a.has_lines && b.has_lines && a.batch.rank == 0 && b.batch.rank <= 1 &&
              (b.batch.rank == 0 || b.batch.sizes[0] == ends.sizes[0]),
          "the operands' shapes do not match");
  require(ends.sizes[0] < 1 << 24, "there must be fewer than 2**24 groups");
  return {1 - b.batch.rank, {ends.sizes[0]}};
}

Groups groups_of(const Factor& a, const Factor& b, const View& ends, Device device) {
  const bool cut_terms = b.batch.rank == 0;
  const Groups groups{reinterpret_cast<const int32_t*>(ends.data), ends.strides[0],
                      cut_terms ? a.terms : a.lines, int32_t(ends.sizes[0]), cut_terms};
  for (int group = 0; device.is_cpu() && group < groups.count; ++group) {
    require(groups.end(group - 1) <= groups.end(group) && groups.end(group) <= groups.length,
            "the offsets must ascend within their operand");
  }
  return groups;
}

FastPlan plan_groups(const Factor& a, const Factor& b, const Groups& groups, const View& out) {
  FastPlan plan;
  const Matrix results{out.data, out.dtype, size_of(out.dtype), out.strides[out.rank - 2],
                       out.strides[out.rank - 1]};
  plan.first = {a.matrix, b.matrix, {}, results, a.lines, b.lines, groups.count ? a.terms : 0, {}};
  if (groups.count == 0) return plan;
  plan.groups = groups;
  plan.batch = {groups.cut_terms ? BatchLoop{groups.count, 0, 0, 0, out.strides[0]}
                                 : BatchLoop{groups.count, 0, b.batch.strides[0], 0, 0}};
  return plan;
}

Shape result_shape(const Factor& a, const Factor& b, const View* ends) {
  std::optional<Shape> shape =
      ends ? grouped_batch(a, b, *ends) : broadcast_shape({2, {a.batch, b.batch}});
  require(shape && a.terms == b.terms, "the operands' shapes do not match");
  require(a.terms < int64_t(1) << 34, "a result must have fewer than 2**34 terms");
  for (const Factor* own : {&a, &b}) {
    if (own->has_lines) shape->sizes[shape->rank++] = own->lines;
  }
  return *shape;
}

FastPlan plan_products(const Factor& a, const Factor& b, const View& bias, const View& out) {
  const int batch_rank = std::max(a.batch.rank, b.batch.rank);
  const auto like_result = [&](const View& view) {
    return Matrix{view.data, view.dtype, size_of(view.dtype),
                  a.has_lines ? view.stride_in(out.rank, batch_rank) : 0,
                  b.has_lines ? view.stride_in(out.rank, out.rank - 1) : 0};
  };
  FastPlan plan;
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

void check_dtypes(const ProductOperator& op, const Inputs& inputs, DType result) {
  const DType first = inputs.views[0].dtype, second = inputs.views[1].dtype;
  const DType bias = op.third == ProductOperator::kBias ? inputs.end()[-1].dtype : first;
  if (op.is_fast) {
    require(first == DType::bfloat16 && second == first, "the operands must be bfloat16");
    for (const DType own : {bias, result})
      require(own == first || own == DType::float32, "these dtypes do not go together");
  }
  for (const DType own : {first, second, bias})
    require(is_short_float(own), "the operands must be float16, bfloat16 or float32");
  require(first == second || size_of(first) != size_of(second), "float16 and bfloat16 do not mix");
}

void call(const ProductOperator& op, bool into, StableIValue* stack, ProductKernels kernels) {
  using torch::stable::detail::to;
  const bool is_linear = op.third == op.kBias, is_grouped = op.third == op.kOffsets;
  const StableIValue third = is_linear    ? to<std::optional<StableIValue>>(stack[2]).value_or(0)
                             : is_grouped ? stack[2]
                                          : 0;
  const Tensor tensors[] = {Tensor(stack[0]), Tensor(stack[1]), Tensor(third)};
  const StableIValue* settings = stack + (op.third == op.kNothing ? 2 : 3);
  const Tensor given_out(into ? settings[1] : 0);
  const DType dtype = from_torch_dtype(int32_t(settings[0]));
  const Device device = tensors[0].device();

  // First, because a write may move the storage that `out` shares with an input.
  const View given = into ? given_out.write() : View{};
  Inputs inputs;
  for (const Tensor& tensor : tensors) {
    if (!tensor) continue;
    require_device(tensor, device);
    inputs.views[inputs.count++] = tensor.read();
  }
  check_dtypes(op, inputs, dtype);
  const bool is_unrounded = dtype == DType::float64;
  require(is_float(dtype) && !(into && (is_unrounded || !is_float(given.dtype))),
          "these dtypes do not go together");

  const Factor a(inputs.views[0], false), b(inputs.views[1], !is_linear);
  Shape shape = result_shape(a, b, is_grouped ? &inputs.views[2] : nullptr);
  const Groups groups = is_grouped ? groups_of(a, b, inputs.views[2], device) : Groups{};
  const View bias =
      is_linear && tensors[2] ? inputs.views[2] : View{nullptr, DType::float32, 0, {}, {}, false};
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
    FastPlan plan = is_grouped ? plan_groups(a, b, groups, out) : plan_products(a, b, bias, out);
    plan.first.hiding.in_a = op.third == op.kHides && to<bool>(stack[2]);
    if (is_unrounded) plan.first.out.element_bytes = sizeof(Bounded);
    multiply(std::move(plan), op.is_fast, device, kernels);
    if (into && made) cast_result(out, given, device, kernels.cast);
  }
  if (!into) stack[0] = made.release();
}

}  // namespace

void multiply(FastPlan plan, bool is_fast, Device device, ProductKernels kernels) {
  const Scratch scratch(plan, device);
  if (!plan.groups.ends && !plan.gather.lines) plan.simplify();
  if (!is_fast) return kernels.rounded(plan, device);
  // A launch takes one loop.
  std::sort(plan.batch.begin(), plan.batch.end(),
            [](const BatchLoop& a, const BatchLoop& b) { return a.size > b.size; });
  kernels.fast(plan, device);
}

void call_product(const ProductOperator& op, bool into, StableIValue* stack,
                  ProductKernels kernels) {
  naming_errors(op.label, [&] { call(op, into, stack, kernels); });
}

}  // namespace exact
