// Correctly rounded attention on a block of scores at a time: a back end fills it, and matrix
// products empty it.
//
// Float64 products are slow beside memory, so keeping the scores is quicker than working them out
// again for each product. A block has whole heads if it can. Otherwise it has all the keys of some
// queries, and the gradients of keys and values need a second pass, with all the queries of some
// keys. In 16 bits that passes over nearly all of them: see running_sums.h. Each sum is rounded
// once, so the size of the blocks changes no bit.
//
// A back end has:
//   kReadsStrips            whether the host can read the device's memory
//   each(step, rows, columns)
//   multiply(plan, hints)   for a ProductPlan that has not been simplified
//   run_lines(plan)         if the block is filled by SeparateSteps
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include "block_products.h"
#include "running_sums.h"

namespace exact {

// `Filler` is made from the plan, the back end, the BlockProducts and the queries' statistics. Its
// fill(scores) gives the exponentials, or backward the probabilities and the scores' gradients.
template <class Filler, class Backend>
class AttentionBlocks {
 public:
  AttentionBlocks(const AttentionPlan& plan, Backend& backend, int64_t most_scores, int strip_side)
      : plan_(plan),
        call_(plan.call),
        backend_(backend),
        most_(plan.most_scores ? plan.most_scores : most_scores),
        side_(strip_side),
        products_(plan, backend, strip_side),
        statistics_(plan.allocate<TopAndTotal>(call_.row_of(call_.batch, 0, 0))),
        sums_{in_float32(plan.is_backward() ? plan.of_queries : plan.result),
              in_float32(plan.of_keys)} {}

  void run() {
    plan_blocks();
    int64_t size = 0;
    for (const Scores& own : blocks_)
      size = std::max(size, own.block.sequences.count * own.block.of_sequence);
    float* memory = plan_.allocate<float>(size << plan_.is_backward());
    if (plan_.of_scores) store_zeros(call_, plan_.of_scores, backend_);
    Filler filler(plan_, backend_, products_, statistics_);
    const Strips all = products_.strips;
    for (Scores& own : blocks_) {
      const ScoreBlock& block = own.block;
      const bool has_sums = running_ && !(own.has_all_keys && own.has_all_queries);
      own.weights = memory, own.gradients = memory + size * plan_.is_backward();
      if (has_sums && own.has_all_keys && block.queries.first == 0) running_->clear();
      if (has_sums && own.has_all_queries && block.keys.first == 0)
        products_.strips = running_->strips_in_doubt(all, block);
      filler.fill(own);
      empty(own);
      if (has_sums && own.has_all_queries && block.keys.end() == call_.keys.lines)
        running_->store_the_others(block), products_.strips = all;
    }
    if (!plan_.is_backward()) return finish<true>(sums_[0], plan_.result, call_.dropout.share);
    finish<false>(sums_[0], plan_.of_queries, call_.scale);
    finish<false>(sums_[1], plan_.of_keys, call_.scale);
  }

 private:
  // For an output without gaps.
  Heads in_float32(Heads out) const {
    if (!out || out.first.dtype == DType::float32) return out;
    out.first.data = plan_.scratch(int64_t(call_.batch) * call_.heads * out.lines * out.size * 4);
    out.first.dtype = DType::float32, out.first.element_bytes = 4;
    return out;
  }

  template <bool Divides>
  void finish(const Heads& sums, const Heads& out, float factor) {
    if (!out) return;
    ScoreBlock rows = all_rows(call_, out.lines);
    rows.keys = {0, out.size};
    rows.pitch = out.first.line_stride, rows.of_head = out.head_stride,
    rows.of_sequence = out.batch_stride;
    visit_short_float(out.first.dtype, [&](auto stored) {
      using T = decltype(stored);
      backend_.each(Finish<T, Divides>{rows, reinterpret_cast<const float*>(sums.first.data),
                                       reinterpret_cast<T*>(out.first.data), statistics_, factor},
                    rows.rows(), runs_in(out.size, Finish<T, Divides>::kRun));
    });
  }

  // What `finish` will do to a product's results.
  ProductHints ending(const Heads& sums, float factor) const {
    ProductHints hints;
    hints.ending = plan_.result.first.dtype, hints.factor = factor;
    if (plan_.is_backward()) return hints;
    hints.totals = &statistics_->total;
    hints.first_row = sums.first.data, hints.row_bytes = 4 * int64_t(sums.size);
    return hints;
  }

  void empty(const Scores& scores) {
    const auto multiply = [&](float* Scores::* entries, bool is_transposed, const Heads& factor,
                              const Heads& out, ProductHints hints) {
      if (!out) return;
      products_.each_strip(scores, is_transposed, [&](const Scores& own) {
        products_.empty(own.block, own.*entries, is_transposed, factor, out, hints);
      });
    };
    if (!plan_.is_backward()) {
      return multiply(&Scores::weights, false, call_.values, sums_[0],
                      ending(sums_[0], call_.dropout.share));
    }
    const ScoreBlock& block = scores.block;
    const ProductHints scaled = ending({}, call_.scale);
    if (scores.has_all_keys) multiply(&Scores::gradients, false, call_.keys, sums_[0], scaled);
    if (scores.has_all_keys && plan_.of_scores) {
      backend_.each(CopyScores{call_, block, scores.gradients, plan_.of_scores}, block.rows(),
                    block.keys.count);
    }
    if (!scores.has_all_queries && !running_) return;
    const auto out = [&](int which) {
      return scores.has_all_queries ? which ? plan_.of_values : sums_[1] : running_->parts(which);
    };
    multiply(&Scores::gradients, true, call_.queries, out(0), scaled);
    multiply(&Scores::weights, true, plan_.gradient, out(1), {});
    if (!scores.has_all_queries) running_->add_parts(block.keys);
  }

  // Calls visit(range) for parts of about equal length, which is a multiple of `unit`.
  template <class Visitor>
  static void in_parts(int32_t count, int64_t most, int unit, Visitor visit) {
    const int parts =
        runs_in(count, std::clamp<int64_t>(most / unit, 1, runs_in(count, unit)) * unit);
    const int step = runs_in(runs_in(count, parts), unit) * unit;
    for (int first = 0; first < count; first += step) visit(Range{first, step}.within({0, count}));
  }

  static int64_t pitch_of(Range keys) {
    return runs_in(keys.count, Visibility::kSide) * Visibility::kSide;
  }

  // In whole strips.
  Range keys_up_to(int end_of_queries) const {
    const int end = call_.keys_seen_by(call_.sequence(0), {0, end_of_queries}).end();
    return products_.strips.lines_of({0, runs_in(end, side_)}, call_.keys.lines);
  }

  void plan_blocks() {
    const Sequence any = call_.sequence(0);
    const Range queries{0, any.queries}, keys{0, any.keys};
    const int64_t of_head = queries.count * pitch_of(keys);
    const auto add = [&](Range sequences, Range heads, Range own_queries, Range own_keys) {
      const bool has_all_keys = own_keys.count == keys.count;
      const bool has_all_queries = own_queries.count == queries.count;
      if (!has_all_queries) own_keys = keys_up_to(own_queries.end());
      if (!has_all_keys) {
        const Range seeing = call_.queries_that_see(any, own_keys).runs(side_);
        own_queries = products_.strips.lines_of(seeing, queries.count);
      }
      const int64_t pitch = pitch_of(own_keys), size = own_queries.count * pitch;
      blocks_.push_back({{sequences, heads, own_queries, own_keys, pitch, size, size * heads.count},
                         nullptr,
                         nullptr,
                         has_all_keys,
                         has_all_queries});
    };
    // The heads of a block are whole groups, or else there is one. The host gives them all one
    // range for each strip, so masks that differ could leave holes.
    const Visibility& visibility = products_.strips.visibility;
    const bool by_mask = Backend::kReadsStrips && (queries.count > side_ || keys.count > side_) &&
                         plan_.is_backward();
    const int64_t room = by_mask && visibility.heads > 1 ? 1 : most_ / of_head;
    if (room >= call_.heads) {
      return in_parts(call_.batch, by_mask && visibility.sequences > 1 ? 1 : room / call_.heads, 1,
                      [&](Range sequences) { add(sequences, {0, call_.heads}, queries, keys); });
    }
    const int group = std::lcm(call_.keys.group, call_.values.group);
    for (int32_t sequence = 0; sequence < call_.batch; ++sequence) {
      in_parts(call_.heads, room >= group ? room : 1, room >= group ? group : 1, [&](Range heads) {
        const Range own{sequence, 1};
        // Twice the memory is better than a second pass.
        const bool fits = of_head <= most_ << plan_.is_backward();
        if (fits || queries.count <= side_ || keys.count <= side_)
          return add(own, heads, queries, keys);
        for (int first = 0, count; first < queries.count; first += count) {
          // Early queries see few keys, so more of them fit.
          const auto fit = [&](int own_count) {
            return own_count < queries.count &&
                   own_count * pitch_of(keys_up_to(first + own_count)) <= most_;
          };
          for (count = side_; first + count < queries.count && fit(count + side_);) count += side_;
          add(own, heads, Range{first, count}.within(queries), keys);
        }
        if (!plan_.of_keys && !plan_.of_values) return;
        if (!running_ && plan_.result.first.element_bytes == 2)
          running_.emplace(plan_, backend_, sums_[1], side_);
        in_parts(keys.count, std::min<int64_t>(most_ / queries.count, keys.count - 1), side_,
                 [&](Range some) { add(own, heads, queries, some); });
      });
    }
  }

  const AttentionPlan& plan_;
  const Attention& call_;
  Backend& backend_;
  const int64_t most_;
  const int side_;
  BlockProducts<Backend> products_;
  TopAndTotal* const statistics_;  // by sequence, head and query
  const Heads sums_[2];            // that become the result or the queries' gradient; the keys'
  std::vector<Scores> blocks_;
  std::optional<RunningSums<Backend>> running_;
};

}  // namespace exact
