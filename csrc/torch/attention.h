// From the arguments of attention's fused operators to a back end. _defs/attention_fused.py calls
// them, with operands of four dimensions that it has broadcast.
#pragma once

#include "../layout/attention.h"
#include "tensor.h"

namespace exact {

#define EXACT_ATTENTION_ARGUMENTS \
  "Tensor a, Tensor b, Tensor c, Tensor? d, bool causal, float scale"
#define EXACT_ATTENTION_BLOCKS ", float share_kept, int seed, int most_scores"

inline constexpr const char* kAttentionSchemas[] = {
    // The result.
    "_attention_rows(" EXACT_ATTENTION_ARGUMENTS ") -> Tensor",
    // The weighted sums of values in float32, and each query's top score and total weight.
    "_attention_blocks(" EXACT_ATTENTION_ARGUMENTS EXACT_ATTENTION_BLOCKS ") -> (Tensor, Tensor)",
    // The gradients for each query head. The first two are float32, and have yet to be scaled.
    // `wanted` has a bit for each.
    "_attention_blocks_backward(" EXACT_ATTENTION_ARGUMENTS EXACT_ATTENTION_BLOCKS
    ", Tensor gradient, Tensor result, int wanted) -> (Tensor, Tensor, Tensor)",
};

using RunAttentionRows = void(const Attention& call, const Heads& out, Device device);
using RunAttentionBlocks = void(const AttentionPlan& plan, Device device);

void call_attention_rows(StableIValue* stack, RunAttentionRows* run);
void call_attention_blocks(StableIValue* stack, bool is_backward, RunAttentionBlocks* run);

template <RunAttentionRows* Rows, RunAttentionBlocks* Blocks>
void implement_attention(torch::stable::detail::StableLibrary& library) {
  library.impl("_attention_rows",
               [](StableIValue* stack, uint64_t, uint64_t) { call_attention_rows(stack, Rows); });
  for (const char* name : {"_attention_blocks", "_attention_blocks_backward"}) {
    library.impl(name, [](StableIValue* stack, uint64_t, uint64_t results) {
      call_attention_blocks(stack, results == 3, Blocks);
    });
  }
}

}  // namespace exact
