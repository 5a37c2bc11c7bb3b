// From the arguments of attention, in either arithmetic, to a back end.
#pragma once

#include "../layout/attention/plan.h"
#include "call.h"

namespace exact {

#define EXACT_ATTENTION_ARGUMENTS                                                      \
  "Tensor a, Tensor b, Tensor c, Tensor? d, bool causal, float? scale, bool grouped, " \
  "float dropout, Tensor? seed"
#define EXACT_PAGED_ARGUMENTS                                                                  \
  "(Tensor q, Tensor key_cache, Tensor value_cache, Tensor query_starts, Tensor key_lengths, " \
  "Tensor page_table, float? scale=None, int? window=None) -> Tensor"

// These have the forms of library.h. The second is the fast one.
inline constexpr const char* kAttentionNames[] = {"scaled_dot_product_attention",
                                                  "fast_scaled_dot_product_attention"};

inline constexpr const char* kAttentionSchemas[] = {
    "paged_attention" EXACT_PAGED_ARGUMENTS,
    "fast_paged_attention" EXACT_PAGED_ARGUMENTS,
    // The gradients for each head of the broadcast batch. The last is that of the scores, in
    // float32. `wanted` has a bit for each, and the others are empty.
    "_attention_gradients(" EXACT_ATTENTION_ARGUMENTS
    ", Tensor gradient, Tensor result, int wanted, bool fast) -> (Tensor, Tensor, Tensor, Tensor)",
    // Sets those two fields of AttentionPlan for the tensor's back end.
    "_attention_limits(Tensor on_device, int most_scores, int few_queries) -> ()",
};

using RunAttention = void(const AttentionPlan& plan, Device device);

void call_attention(bool is_fast, bool into, StableIValue* stack, RunAttention* run, RunPlan* cast);
void call_attention_gradients(StableIValue* stack, RunAttention* run);
void call_paged_attention(bool is_fast, StableIValue* stack, RunAttention* run);
void set_attention_limits(StableIValue* stack, uint64_t, uint64_t);

// What the calls have in common.
void check_attention_operands(bool is_fast, const View& q, const View& k, const View& v);
float scale_for(std::optional<double> given, int64_t size);
// The last four dimensions, in the order of `Heads`.
Heads as_heads(const View& view, int64_t query_heads);
void run_attention_plan(AttentionPlan plan, Device device, RunAttention* run);

template <RunAttention* Run, RunPlan* Cast, bool IsFast = false>
void implement_attention(torch::stable::detail::StableLibrary& library) {
  implement_forms(library, kAttentionNames[IsFast],
                  [](StableIValue* stack, uint64_t, uint64_t results) {
                    call_attention(IsFast, results == 0, stack, Run, Cast);
                  });
  library.impl(
      IsFast ? "fast_paged_attention" : "paged_attention",
      [](StableIValue* stack, uint64_t, uint64_t) { call_paged_attention(IsFast, stack, Run); });
  if constexpr (!IsFast) {
    implement_attention<Run, Cast, true>(library);
    library.impl("_attention_gradients", [](StableIValue* stack, uint64_t, uint64_t) {
      call_attention_gradients(stack, Run);
    });
    library.impl("_attention_limits", set_attention_limits);
  }
}

}  // namespace exact
