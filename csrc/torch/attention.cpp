// Python has made most of these checks, with fuller messages, unless the native operator was called
// itself.
#include "attention.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>

#include "../layout/result.h"
#include "../math/fast_attention.h"
#include "../math/float_mode.h"
#include "checks.h"

namespace exact {
namespace {

using torch::stable::detail::to;

constexpr const char* kLabels[] = {"scaled_dot_product_attention",
                                   "fast.scaled_dot_product_attention"};
constexpr const char* kMismatch = "the operands' shapes do not match";

std::atomic<int64_t> most_scores = 0, few_queries = -1;

Tensor optional_tensor(StableIValue boxed) {
  return Tensor(to<std::optional<StableIValue>>(boxed).value_or(0));
}

int64_t size_from_end(const View& view, int d) {
  return view.rank >= d ? view.sizes[view.rank - d] : 1;
}

// Takes over the arguments of EXACT_ATTENTION_ARGUMENTS.
class Operands {
 public:
  explicit Operands(const StableIValue* stack)
      : tensors_{Tensor(stack[0]), Tensor(stack[1]), Tensor(stack[2]), optional_tensor(stack[3])},
        seed_(optional_tensor(stack[8])),
        scale_(to<std::optional<double>>(stack[5])),
        is_grouped_(to<bool>(stack[6])),
        dropout_(to<double>(stack[7])) {
    plan.call.is_causal = to<bool>(stack[4]);
  }

  void check(bool is_fast) {
    device = tensors_[0].device();
    const View q = read(tensors_[0]), k = read(tensors_[1]), v = read(tensors_[2]);
    require(std::min({q.rank, k.rank, v.rank}) >= 2 + is_grouped_,
            "the operands have too few dimensions");
    check_attention_operands(plan.is_fast = is_fast, q, k, v);
    dtype = q.dtype, queries = size_from_end(q, 2), keys = size_from_end(k, 2);
    size = size_from_end(q, 1), value_size = size_from_end(v, 1);
    require(size_from_end(v, 2) == keys, kMismatch);
    find_batch(q, k, v);
    require(keys < Attention::kMostLines && heads() * queries < Attention::kMostLines,
            "the keys of a head, and the queries of a sequence's heads, must be fewer than 2**30");
    Attention& call = plan.call;
    call.scale = scale_for(scale_, size), call.heads = heads();
    add(q, call.queries), add(k, call.keys), add(v, call.values);
    if (tensors_[3]) {
      const View mask = read(tensors_[3]);
      require(mask.dtype == dtype || mask.dtype == DType::boolean || mask.dtype == DType::float32,
              "these dtypes do not go together");
      const Shape scores = shape_with(queries, keys);
      for (int d = 1; d <= mask.rank; ++d) {
        const int64_t own = size_from_end(mask, d);
        require(d <= scores.rank && (own == 1 || own == scores.sizes[scores.rank - d]), kMismatch);
      }
      add(mask, call.mask);
    }
    require(dropout_ >= 0 && dropout_ <= 1, "dropout_p must lie in [0, 1]");
    if (!seed_) return;
    const View seed = seed_.read();
    require(seed.on_host && seed.dtype == DType::int64 && shape_of(seed).count() == 1,
            "the seed must be one int64 on the CPU");
    const double share = 1 - dropout_;
    call.dropout = {uint64_t(std::nearbyint(share * 0x1p32)),
                    read_as<int64_t>(seed.data, seed.dtype), share == 0 ? 1 : float(share)};
  }

  Shape shape_with(int64_t lines, int64_t columns) const {
    Shape shape = batch_;
    shape.sizes[shape.rank++] = lines, shape.sizes[shape.rank++] = columns;
    return shape;
  }

  void add_like_result(const Tensor& tensor, Heads& heads) {
    const View view = read(tensor);
    require(view.dtype == dtype && has_shape(view, shape_with(queries, value_size)), kMismatch);
    add(view, heads);
  }

  Tensor allocate(int64_t lines, int64_t columns, DType of, Heads& heads) {
    Tensor made = Tensor::dense(shape_with(lines, columns), of, device);
    add(made.write(), heads);
    return made;
  }

  // A plan has one dimension of sequences. It takes as many of the batch's as lie evenly in memory.
  void run(RunAttention* backend) {
    if (shape_with(queries, value_size).count() == 0) return;
    const auto stride_of = [&](const Used& own, int d) {
      return own.view.stride_in(batch_.rank + 2, d);
    };
    int outer = batch_.rank - 1, inner = -1;
    int64_t sequences = 1;
    for (; outer > 0; sequences *= batch_.sizes[--outer]) {
      if (batch_.sizes[outer - 1] == 1) continue;
      if (inner < 0) inner = outer - 1;
      const auto is_even = [&](const Used& own) {
        return stride_of(own, outer - 1) == stride_of(own, inner) * sequences;
      };
      if (!std::all_of(used_.begin(), used_.end(), is_even)) break;
    }
    // The kernels count the queries, and the keys, of all heads in 32 bits.
    const int64_t most =
        std::max<int64_t>(Attention::kMostLines / (heads() * (std::max(queries, keys) + 64)), 1);
    for (int64_t first = 0; first < batch_.count() / heads(); first += plan.call.batch) {
      plan.call.batch = std::min(most, sequences - first % sequences);
      plan.call.dropout.first_row = first * heads() * queries;
      for (const Used& own : used_) {
        View view = own.view;
        int64_t offset = 0;
        for (int64_t d = batch_.rank - 2, rest = first; d >= 0; rest /= batch_.sizes[d--])
          offset += rest % batch_.sizes[d] * stride_of(own, d);
        view.data += offset * size_of(view.dtype);
        Heads& heads = *own.heads = as_heads(view, plan.call.heads);
        heads.batch_stride = inner < 0 ? 0 : stride_of(own, inner);
        const int64_t bytes = heads.alignment | heads.batch_stride * heads.first.element_bytes;
        if (heads.alignment) heads.alignment = bytes & -bytes;
      }
      run_attention_plan(plan, device, backend);
    }
  }

  AttentionPlan plan{};
  Device device{};
  DType dtype{};
  int64_t queries = 0, keys = 0, size = 0, value_size = 0;

 private:
  struct Used {
    View view;
    Heads* heads;
  };

  View read(const Tensor& tensor) const {
    require_device(tensor, device);
    return tensor.read();
  }

  void add(const View& view, Heads& heads) { used_.push_back({view, &heads}); }
  int64_t heads() const { return batch_.rank ? batch_.sizes[batch_.rank - 1] : 1; }

  void find_batch(const View& q, const View& k, const View& v) {
    Inputs batches{3, {q, k, v}};
    int64_t sizes[3][kMaxRank];
    for (int i = 0; i < 3; ++i) {
      View& own = batches.views[i];
      std::copy_n(own.sizes, own.rank -= 2, sizes[i]);
      own.sizes = sizes[i];
      if (i == 0 || !is_grouped_) continue;
      const int64_t shared = std::exchange(sizes[i][own.rank - 1], 1), all = size_from_end(q, 3);
      require(shared ? all % shared == 0 : all == 0, kMismatch);
    }
    const std::optional<Shape> batch = broadcast_shape(batches);
    require(bool(batch), kMismatch);
    batch_ = *batch;
  }

  const Tensor tensors_[4], seed_;
  const std::optional<double> scale_;
  const bool is_grouped_;
  const double dropout_;
  Shape batch_;
  std::vector<Used> used_;
};

}  // namespace

void check_attention_operands(bool is_fast, const View& q, const View& k, const View& v) {
  require(
      is_float(q.dtype) && q.dtype != DType::float64 && k.dtype == q.dtype && v.dtype == q.dtype,
      "the queries, keys and values must all be float16, bfloat16 or float32");
  require(!is_fast || q.dtype == DType::bfloat16, "the operands must be bfloat16");
  require(size_from_end(q, 1) == size_from_end(k, 1), kMismatch);
  const int64_t widest = std::max(size_from_end(q, 1), size_from_end(v, 1));
  require(!is_fast || widest <= fast::kLargestHead, "a head must have at most 256 elements");
  require(widest < Attention::kMostLines, "a head must have fewer than 2**30 elements");
}

float scale_for(std::optional<double> given, int64_t size) {
  const DefaultFloatMode mode;
  return float(given.value_or(1 / std::sqrt(double(std::max<int64_t>(size, 1)))));
}

Heads as_heads(const View& view, int64_t query_heads) {
  const int64_t bytes = size_of(view.dtype);
  const auto stride = [&](int d) { return view.stride_in(4, d); };
  uint64_t offsets = uintptr_t(view.data) | 16;
  for (int d = 0; d < 3; ++d) offsets |= stride(d) * bytes;
  // One without elements has no address, which would stand for no tensor.
  alignas(16) static char nowhere[16];
  return {{view.data ? view.data : nowhere, view.dtype, bytes, stride(2), stride(3)},
          stride(0),
          stride(1),
          int32_t(query_heads / size_from_end(view, 3)),
          int32_t(size_from_end(view, 2)),
          int32_t(size_from_end(view, 1)),
          stride(3) == 1 ? int32_t(offsets & -offsets) : 0};
}

void run_attention_plan(AttentionPlan plan, Device device, RunAttention* run) {
  std::vector<Tensor> held;
  plan.scratch = [&](int64_t bytes) {
    const Shape shape{1, {std::max<int64_t>(bytes, 1)}};
    return held.emplace_back(Tensor::dense(shape, DType::uint8, device)).write().data;
  };
  plan.most_scores = most_scores, plan.few_queries = few_queries;
  run(plan, device);
}

void call_attention(bool is_fast, bool into, StableIValue* stack, RunAttention* run,
                    RunPlan* cast) {
  naming_errors(kLabels[is_fast], [&] {
    Operands operands(stack);
    const Tensor given(into ? stack[10] : 0);
    // First, because a write may move the storage that `out` shares with an input.
    const View out = into ? given.write() : View{};
    operands.check(is_fast);
    if (into) {
      require_device(given, operands.device);
      require(is_float(out.dtype), "these dtypes do not go together");
      require_writable(out, operands.shape_with(operands.queries, operands.value_size));
    }
    Tensor made = operands.allocate(operands.queries, operands.value_size, operands.dtype,
                                    operands.plan.result);
    operands.run(run);
    if (!into) {
      stack[0] = made.release();
    } else if (out.extent() != 0) {
      out.dtype == operands.dtype ? given.copy_from(made)
                                  : cast_result(made.read(), out, operands.device, cast);
    }
  });
}

void call_attention_gradients(StableIValue* stack, RunAttention* run) {
  const bool is_fast = to<bool>(stack[12]);
  naming_errors(kLabels[is_fast], [&] {
    Operands operands(stack);
    const Tensor gradient(stack[9]), result(stack[10]);
    operands.check(is_fast);
    AttentionPlan& plan = operands.plan;
    operands.add_like_result(gradient, plan.gradient),
        operands.add_like_result(result, plan.result);
    const int64_t queries = operands.queries, keys = operands.keys;
    require(queries && keys && operands.value_size, "the gradients of empty operands are zeros");
    const auto if_wanted = [&](int bit, int64_t lines, int64_t columns, DType dtype, Heads& heads) {
      return stack[11] >> bit & 1 ? operands.allocate(lines, columns, dtype, heads)
                                  : Tensor::dense({1, {0}}, dtype, operands.device);
    };
    Tensor made[] = {if_wanted(0, queries, operands.size, operands.dtype, plan.of_queries),
                     if_wanted(1, keys, operands.size, operands.dtype, plan.of_keys),
                     if_wanted(2, keys, operands.value_size, operands.dtype, plan.of_values),
                     if_wanted(3, queries, keys, DType::float32, plan.of_scores)};
    operands.run(run);
    for (int i = 0; i < 4; ++i) stack[i] = made[i].release();
  });
}

void set_attention_limits(StableIValue* stack, uint64_t, uint64_t) {
  const Tensor on_device(stack[0]);
  most_scores = std::clamp<int64_t>(to<int64_t>(stack[1]), 0, Attention::kMostLines);
  few_queries = std::clamp<int64_t>(to<int64_t>(stack[2]), -1, Attention::kMostLines);
}

}  // namespace exact
