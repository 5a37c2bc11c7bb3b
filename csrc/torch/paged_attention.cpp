// The arguments of paged_attention. What the three int32 tensors hold is for the back end to check.
#include "attention.h"
#include "checks.h"

namespace exact {
namespace {

using torch::stable::detail::to;

// Tokens come before heads here. A 3-dimensional tensor is one sequence.
Heads by_token(View view, int64_t query_heads) {
  int64_t sizes[4], strides[4];
  std::copy_n(view.sizes, view.rank, sizes), std::copy_n(view.strides, view.rank, strides);
  for (int64_t* own : {sizes, strides}) std::swap(own[view.rank - 3], own[view.rank - 2]);
  view.sizes = sizes, view.strides = strides;
  return as_heads(view, query_heads);
}

void check_shapes(const View& q, const View& k, const View& v) {
  if (q.rank != 3 || k.rank != 4 || !has_shape(v, shape_of(k)) || q.sizes[2] != k.sizes[3]) {
    refuse("q must be (tokens, heads, d), and both caches (pages, page size, key heads, d), not " +
           describe(q.rank, q.sizes) + ", " + describe(k.rank, k.sizes) + " and " +
           describe(v.rank, v.sizes));
  }
  require(k.sizes[2] ? q.sizes[1] % k.sizes[2] == 0 : q.sizes[1] == 0,
          "the query heads must be a multiple of the key heads");
  require(k.sizes[0] > 0 && k.sizes[1] > 0, "the cache must have a page, and a page a token");
  require(q.sizes[2] <= Attention::kLargestHeadOfRows, "a head must have at most 1024 elements");
}

Pages pages_of(const View& starts, const View& lengths, const View& table, const View& cache) {
  for (const View* own : {&starts, &lengths, &table})
    require(own->dtype == DType::int32, "query_starts, key_lengths and page_table must be int32");
  if (table.rank != 2 || !has_shape(lengths, {1, {table.sizes[0]}}) ||
      !has_shape(starts, {1, {table.sizes[0] + 1}})) {
    refuse(
        "query_starts, key_lengths and page_table must be (sequences + 1), (sequences) and "
        "(sequences, pages), not " +
        describe(starts.rank, starts.sizes) + ", " + describe(lengths.rank, lengths.sizes) +
        " and " + describe(table.rank, table.sizes));
  }
  const auto integers = [](const View& view) {
    return reinterpret_cast<const int32_t*>(view.data);
  };
  return {integers(starts),  integers(lengths),       integers(table),
          starts.strides[0], lengths.strides[0],      table.strides[0],
          table.strides[1],  int32_t(cache.sizes[1]), int32_t(cache.sizes[0])};
}

void call(bool is_fast, StableIValue* stack, RunAttention* run) {
  const Tensor tensors[] = {Tensor(stack[0]), Tensor(stack[1]), Tensor(stack[2]),
                            Tensor(stack[3]), Tensor(stack[4]), Tensor(stack[5])};
  const auto scale = to<std::optional<double>>(stack[6]);
  const int64_t window = to<std::optional<int64_t>>(stack[7]).value_or(Attention::kMostLines);
  const Device device = tensors[0].device();
  for (const Tensor& own : tensors) require_device(own, device);
  const View q = tensors[0].read(), k = tensors[1].read(), v = tensors[2].read(),
             table = tensors[5].read();
  check_shapes(q, k, v);
  check_attention_operands(is_fast, q, k, v);
  require(window > 0, "window must be positive");

  AttentionPlan plan{};
  Attention& call = plan.call;
  call.pages = pages_of(tensors[3].read(), tensors[4].read(), table, k);
  const int64_t heads = q.sizes[1];
  for (const double count : {double(k.sizes[0]), double(table.sizes[1]) * k.sizes[1],
                             double(k.sizes[1]), double(table.sizes[0]) * table.sizes[1],
                             double(q.sizes[0] + 64 * table.sizes[0]) * heads}) {
    require(count < Attention::kMostLines,
            "the pages, the table's entries, a sequence's room and the queries of all heads must "
            "each be fewer than 2**30");
  }
  Tensor made = Tensor::dense(shape_of(q), q.dtype, device);
  if (q.extent() != 0) {
    plan.is_fast = is_fast, plan.result = by_token(made.write(), heads);
    call.queries = by_token(q, heads), call.keys = by_token(k, heads),
    call.values = by_token(v, heads);
    call.keys.lines = call.values.lines = table.sizes[1] * k.sizes[1];
    call.batch = table.sizes[0], call.heads = heads, call.scale = scale_for(scale, q.sizes[2]);
    call.is_causal = true, call.window = lesser(window, Attention::kMostLines);
    run_attention_plan(plan, device, run);
  }
  stack[0] = made.release();
}

}  // namespace

void call_paged_attention(bool is_fast, StableIValue* stack, RunAttention* run) {
  naming_errors(is_fast ? "fast.paged_attention" : "paged_attention",
                [&] { call(is_fast, stack, run); });
}

}  // namespace exact
