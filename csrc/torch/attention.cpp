#include "attention.h"

#include <algorithm>
#include <cmath>

#include "checks.h"

namespace exact {
namespace {

using torch::stable::detail::to;

constexpr const char* kName = "scaled_dot_product_attention";

// The kernels count tokens, and queries of all heads, in 32 bits.
constexpr int64_t kMostLines = 1 << 30;

Heads as_heads(const View& view, int64_t query_heads) {
  const int64_t bytes = size_of(view.dtype);
  uint64_t offsets = uintptr_t(view.data) | 16;
  for (int d = 0; d < 3; ++d) offsets |= view.stride_in(4, d) * bytes;
  return {{view.data, view.dtype, bytes, view.stride_in(4, 2), view.stride_in(4, 3)},
          view.stride_in(4, 0),
          view.stride_in(4, 1),
          int32_t(query_heads / view.sizes[1]),
          int32_t(view.sizes[2]),
          int32_t(view.sizes[3]),
          view.strides[3] == 1 ? int32_t(offsets & -offsets) : 0};
}

// Takes over the first six arguments.
class Operands {
 public:
  explicit Operands(const StableIValue* stack)
      : tensors_{Tensor(stack[0]), Tensor(stack[1]), Tensor(stack[2]),
                 Tensor(to<std::optional<StableIValue>>(stack[3]).value_or(0))},
        device(tensors_[0].device()) {
    const View q = tensors_[0].read(), k = tensors_[1].read(), v = tensors_[2].read();
    require(q.rank == 4 && k.rank == 4 && v.rank == 4 && q.extent() && k.extent() && v.extent() &&
                q.sizes[1] % k.sizes[1] == 0,
            "the fused kernels take batches of heads that are not empty");
    require(is_float(q.dtype) && q.dtype != DType::float64, "these dtypes do not go together");
    require(std::max({shape_of(q).count() / q.sizes[3], shape_of(k).count() / k.sizes[3],
                      q.sizes[3], v.sizes[3]}) <= kMostLines,
            "the fused kernels take at most 2**30 tokens");
    dtype = q.dtype, call.batch = q.sizes[0], call.heads = q.sizes[1];
    call.is_causal = to<bool>(stack[4]), call.scale = float(to<double>(stack[5]));
    call.queries = checked(tensors_[0], call.heads, q.sizes[2], q.sizes[3]);
    call.keys = checked(tensors_[1], k.sizes[1], k.sizes[2], q.sizes[3]);
    call.values = checked(tensors_[2], k.sizes[1], k.sizes[2], v.sizes[3]);
    if (tensors_[3]) call.mask = checked(tensors_[3], call.heads, q.sizes[2], k.sizes[2], true);
  }

  Heads checked(const Tensor& tensor, int64_t heads, int64_t lines, int64_t size,
                bool is_mask = false) const {
    require_device(tensor, device);
    const View view = tensor.read();
    require(has_shape(view, {4, {call.batch, heads, lines, size}}),
            "the operands' shapes do not match");
    require(view.dtype == dtype ||
                (is_mask && (view.dtype == DType::boolean || view.dtype == DType::float32)),
            "these dtypes do not go together");
    return as_heads(view, call.heads);
  }

  Tensor allocate(int64_t lines, int64_t size, DType of, Heads& heads) const {
    Tensor made = Tensor::dense({4, {call.batch, call.heads, lines, size}}, of, device);
    heads = as_heads(made.write(), call.heads);
    return made;
  }

 private:
  const Tensor tensors_[4];

 public:
  const Device device;
  DType dtype;
  Attention call{};
};

void call_blocks(StableIValue* stack, bool is_backward, RunAttentionBlocks* run) {
  const Tensor gradient(is_backward ? stack[9] : 0), result(is_backward ? stack[10] : 0);
  const Operands operands(stack);
  AttentionPlan plan{};
  Attention& call = plan.call = operands.call;
  const double share = to<double>(stack[6]);
  require(share >= 0 && share <= 1, "dropout_p must lie in [0, 1]");
  call.dropout = {uint64_t(std::nearbyint(share * 0x1p32)), to<int64_t>(stack[7]),
                  share == 0 ? 1 : float(share)};
  plan.most_scores = std::clamp<int64_t>(to<int64_t>(stack[8]), 1, kMostLines);
  std::vector<Tensor> scratch;
  plan.scratch = [&](int64_t bytes) {
    scratch.push_back(Tensor::dense({1, {bytes}}, DType::uint8, operands.device));
    return scratch.back().write().data;
  };

  const int64_t queries = call.queries.lines, keys = call.keys.lines;
  Heads pairs;
  Tensor statistics = operands.allocate(queries, 2, DType::float32, pairs), made[3];
  plan.statistics = reinterpret_cast<TopAndTotal*>(pairs.first.data);
  if (is_backward) {
    plan.gradient = operands.checked(gradient, call.heads, queries, call.values.size);
    plan.result = operands.checked(result, call.heads, queries, call.values.size);
    const auto if_wanted = [&](int bit, int64_t lines) { return (stack[11] >> bit & 1) * lines; };
    made[0] =
        operands.allocate(if_wanted(0, queries), call.keys.size, DType::float32, plan.of_queries);
    made[1] = operands.allocate(if_wanted(1, keys), call.keys.size, DType::float32, plan.of_keys);
    made[2] =
        operands.allocate(if_wanted(2, keys), call.values.size, operands.dtype, plan.of_values);
  } else {
    made[0] = operands.allocate(queries, call.values.size, DType::float32, plan.weighted_values);
    made[1] = std::move(statistics);
  }
  run(plan, operands.device);
  for (int i = 0; i < 2 + is_backward; ++i) stack[i] = made[i].release();
}

}  // namespace

void call_attention_rows(StableIValue* stack, RunAttentionRows* run) {
  naming_errors(kName, [&] {
    const Operands operands(stack);
    const Attention& call = operands.call;
    Heads out;
    Tensor made = operands.allocate(call.queries.lines, call.values.size, operands.dtype, out);
    run(call, out, operands.device);
    stack[0] = made.release();
  });
}

void call_attention_blocks(StableIValue* stack, bool is_backward, RunAttentionBlocks* run) {
  naming_errors(kName, [&] { call_blocks(stack, is_backward, run); });
}

}  // namespace exact
