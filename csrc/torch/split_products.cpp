// The two steps of a fast product whose terms are split among ranks.
#include "checks.h"
#include "products.h"

namespace exact {
namespace {

Matrix matrix_of(const View& view) {
  return {view.data, view.dtype, size_of(view.dtype), view.strides[0], view.strides[1]};
}

View lines_of(const Tensor& tensor, Device device) {
  require_device(tensor, device);
  const View view = tensor.read();
  require(view.dtype == DType::bfloat16 && view.rank == 2 && view.sizes[1] < int64_t(1) << 34,
          "the operands must be bfloat16 matrices with fewer than 2**34 terms");
  return view;
}

int32_t* quanta_of(const Tensor& tensor, const View& lines, Device device) {
  require_device(tensor, device);
  const View view = tensor.read();
  require(view.dtype == DType::int32 && has_shape(view, {1, {lines.sizes[0]}}) &&
              view.extent() == lines.sizes[0] && uintptr_t(view.data) % 16 == 0,
          "the quanta must be a dense and aligned int32 vector, with one for each line");
  return reinterpret_cast<int32_t*>(view.data);
}

}  // namespace

void call_largest_quanta(StableIValue* stack, RunFastProducts* run) {
  naming_errors("fast.matmul", [&] {
    const Tensor tensor(stack[0]);
    const Device device = tensor.device();
    const View a = lines_of(tensor, device);
    Tensor largest = Tensor::dense({1, {a.sizes[0]}}, DType::int32, device);
    FastPlan plan;
    plan.first = {matrix_of(a), {}, {}, {}, a.sizes[0], 0, a.sizes[1], {}};
    plan.largest[0] = reinterpret_cast<int32_t*>(largest.write().data);
    plan.only_measures = true;
    const Scratch scratch(plan, device);
    if (a.sizes[0] != 0) run(plan, device);
    stack[0] = largest.release();
  });
}

void call_fast_sums(StableIValue* stack, RunFastProducts* run) {
  naming_errors("fast.matmul", [&] {
    const Tensor tensors[] = {Tensor(stack[0]), Tensor(stack[1]), Tensor(stack[2]),
                              Tensor(stack[3])};
    const Device device = tensors[0].device();
    const View a = lines_of(tensors[0], device), b = lines_of(tensors[1], device);
    require(a.sizes[1] == b.sizes[1], "the operands' shapes do not match");
    FastPlan plan;
    plan.largest[0] = quanta_of(tensors[2], a, device);
    plan.largest[1] = quanta_of(tensors[3], b, device);
    Tensor sums = Tensor::dense({2, {a.sizes[0], b.sizes[0]}}, DType::int64, device);
    const View out = sums.write();
    plan.first = {matrix_of(a), matrix_of(b), {},         matrix_of(out),
                  a.sizes[0],   b.sizes[0],   a.sizes[1], {}};
    const Scratch scratch(plan, device);
    if (out.extent() != 0) run(plan, device);
    stack[0] = sums.release();
  });
}

}  // namespace exact
