#include "plan.h"

#include <algorithm>

namespace exact {

Plan make_plan(KernelId kernel, DType result, const View& out, const Inputs& inputs) {
  Plan plan;
  plan.kernel = kernel;
  plan.result = result;
  plan.in_float64 = result == DType::float64;
  plan.arity = inputs.count;
  const auto view = [&](int k) -> const View& { return k == 0 ? out : inputs.views[k - 1]; };
  for (int k = 0; k <= plan.arity; ++k) {
    plan.operands[k].data = view(k).data;
    plan.operands[k].dtype = view(k).dtype;
    plan.operands[k].on_host = view(k).on_host;
  }

  int order[kMaxRank], count = 0;
  for (int d = out.rank - 1; d >= 0; --d) {
    if (out.sizes[d] != 1) order[count++] = d;
  }
  std::sort(order, order + count, [&](int a, int b) { return out.strides[a] < out.strides[b]; });

  Shape& shape = plan.shape;
  for (int i = 0; i < count; ++i) {
    const int d = order[i], last = shape.rank - 1;
    bool continues_last = last >= 0;
    for (int k = 0; k <= plan.arity; ++k) {
      int64_t* strides = plan.operands[k].strides;
      strides[shape.rank] = view(k).stride_in(out.rank, d);
      continues_last = continues_last && strides[shape.rank] == strides[last] * shape.sizes[last];
    }
    if (continues_last) {
      shape.sizes[last] *= out.sizes[d];
    } else {
      shape.sizes[shape.rank++] = out.sizes[d];
    }
  }
  for (; shape.rank < 2; ++shape.rank) {
    shape.sizes[shape.rank] = 1;
    for (int k = 0; k <= plan.arity; ++k) plan.operands[k].strides[shape.rank] = 0;
  }
  return plan;
}

int transposed_dimension(const Plan& plan) {
  for (int k = 0; k < plan.arity; ++k) {
    const int64_t* strides = plan.input(k).strides;
    int closest = 0;
    for (int d = 1; d < plan.shape.rank; ++d) {
      if (strides[d] != 0 && strides[d] < strides[closest]) closest = d;
    }
    if (closest != 0) return closest;
  }
  return 0;
}

}  // namespace exact
