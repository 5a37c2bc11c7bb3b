// Fills a block of scores with a back end's products and row-wise kernels.
#pragma once

#include "../lines.h"
#include "blocks.h"

namespace exact {

template <class Backend>
class SeparateSteps {
 public:
  SeparateSteps(const AttentionPlan& plan, Backend& backend, BlockProducts<Backend>& products,
                TopAndTotal* statistics)
      : plan_(plan),
        call_(plan.call),
        backend_(backend),
        products_(products),
        statistics_(statistics),
        mask_(plan),
        for_kernels_(plan) {
    if (plan.is_backward()) multiply_results_by_gradients();
  }

  void fill(const Scores& scores) {
    products_.each_strip(scores, false, [&](const Scores& own) {
      if (own.block.queries.count == 0) return;
      if (own.block.keys.count != 0) return fill_strip(own);
      // With no key the sums are zeros, which need a total. The next key is a hidden one.
      if (own.has_all_keys && !plan_.is_backward())
        fill_strip(scores.part(own.block.queries, {0, 1}));
    });
  }

 private:
  struct Operand {
    void* data;
    int64_t strides[4];
  };

  void multiply_results_by_gradients() {
    const Heads &g = plan_.gradient, &result = plan_.result;
    const int64_t queries = g.lines;
    along_result_ = plan_.allocate<Statistics>(call_.row_of(call_.batch, 0, 0));
    const Matrix out{reinterpret_cast<char*>(&along_result_->mean), DType::float32, 4, 0, 0};
    ProductPlan plan{
        {g.first, result.first, {}, out, 1, 1, g.size, {}},
        {{queries, g.first.line_stride, result.first.line_stride, 0, 2},
         {call_.heads, g.head_stride, result.head_stride, 0, 2 * queries},
         {call_.batch, g.batch_stride, result.batch_stride, 0, 2 * queries * call_.heads}},
        plan_.scratch};
    backend_.multiply(plan, {});
  }

  void fill_strip(const Scores& scores) {
    const ScoreBlock& block = scores.block;
    const Operand weights = entries(block, scores.weights), mask = write_mask(block);
    const Operand gradients = entries(block, scores.gradients);
    const Operand statistics = by_query(block, statistics_);
    products_.fill(block, scores.weights, call_.queries, call_.keys);
    if (!plan_.is_backward()) {
      run(LineOp::attention_weights, block, weights, weights, mask, statistics);
      return drop(block, scores.weights, 1);
    }
    if (scores.has_all_keys)
      run(LineOp::attention_weights, block, gradients, weights, mask, statistics);
    run(LineOp::attention_shares, block, weights, weights, mask, statistics);
    products_.fill(block, scores.gradients, plan_.gradient, call_.values);
    drop(block, scores.gradients, call_.dropout.share);
    run(LineOp::attention_slopes, block, gradients, weights, gradients,
        by_query(block, along_result_));
    drop(block, scores.weights, call_.dropout.share);
  }

  static Operand entries(const ScoreBlock& block, float* data) {
    return {data, {block.of_sequence, block.of_head, block.pitch, 1}};
  }

  template <class T>
  Operand by_query(const ScoreBlock& block, T* all) const {
    return {all + call_.row_of(block.sequences.first, block.heads.first, block.queries.first),
            {call_.row_of(1, 0, 0), call_.row_of(0, 1, 0), 1, 0}};
  }

  // Once for all the rows that share it.
  Operand write_mask(ScoreBlock block) {
    int64_t size = block.pitch;
    const auto lay_out = [&](Range& range, int64_t& stride, bool differs) {
      if (!differs) range.count = 1;
      stride = differs ? size : 0, size *= range.count;
    };
    lay_out(block.queries, block.pitch, call_.is_causal || call_.mask.first.line_stride != 0);
    lay_out(block.heads, block.of_head, call_.mask.head_stride != 0);
    lay_out(block.sequences, block.of_sequence, call_.mask.batch_stride != 0);
    float* data = reinterpret_cast<float*>(mask_.with_room(4 * size));
    backend_.each(WriteMask{call_, block, data}, block.rows(), block.keys.count);
    return entries(block, data);
  }

  void drop(const ScoreBlock& block, float* data, float divisor) {
    if (call_.dropout.is_on())
      backend_.each(Drop{call_, block, data, divisor}, block.rows(), runs_in(block.keys.count, 2));
  }

  void run(LineOp op, const ScoreBlock& block, const Operand& out, const Operand& x,
           const Operand& second, const Operand& statistics) {
    LinePlan plan;
    plan.op = op, plan.dtype = plan.result = plan.weights = DType::float32;
    plan.number = call_.scale;
    plan.scratch = [&](int64_t bytes) { return for_kernels_.with_room(bytes); };
    const int64_t* strides[kRoles] = {};
    const Operand* operands[] = {&out, &x, &second, &statistics};
    for (const Role role : {kOut, kX, kSecond, kStatistics}) {
      plan.data[role] = static_cast<char*>(operands[role]->data);
      strides[role] = operands[role]->strides;
    }
    const int64_t sizes[] = {block.sequences.count, block.heads.count, block.queries.count,
                             block.keys.count};
    plan_loops(plan, {plan.data[kX], DType::float32, 4, sizes, x.strides, false}, 1 << 3, strides);
    backend_.run_lines(plan);
  }

  const AttentionPlan& plan_;
  const Attention& call_;
  Backend& backend_;
  BlockProducts<Backend>& products_;
  TopAndTotal* const statistics_;
  Statistics* along_result_ = nullptr;
  Reused mask_, for_kernels_;
};

}  // namespace exact
