// Correctly rounded attention on a block of scores at a time: a back end fills it, and matrix
// products empty it.
//
// Float64 products are slow beside memory, so keeping the scores is quicker than working them out
// again for each product. A block has whole heads if it can. Otherwise it has all the keys of some
// queries, and the gradients of keys and values need a second pass, with all the queries of some
// keys. So each sum is rounded once, and the size of the blocks changes no bit.
//
// A back end has:
//   kReadsStrips            whether the host can read the device's memory
//   each(step, rows, columns)
//   multiply(plan, ranges)  for a ProductPlan that has not been simplified
//   run_lines(plan)         if the block is filled by SeparateSteps
#pragma once

#include <algorithm>
#include <numeric>

#include "steps.h"
#include "visibility.h"

namespace exact {

// A key that takes no part has the weight -0, which the products pass over.
struct Scores {
  ScoreBlock block;
  float *weights, *gradients;
  bool has_all_keys, has_all_queries;

  Scores part(Range queries, Range keys) const {
    Scores own = *this;
    const int64_t offset =
        (queries.first - block.queries.first) * block.pitch + keys.first - block.keys.first;
    own.block.queries = queries, own.block.keys = keys;
    own.weights += offset, own.gradients += offset;
    return own;
  }
};

// Products of one block, which pass over what its strips do not see.
template <class Backend>
class BlockProducts {
 public:
  BlockProducts(const AttentionPlan& plan, Backend& backend, int strip_side)
      : strips(plan, backend, strip_side), backend_(backend), partials_(plan) {}

  const Strips strips;

  // Calls visit(scores) for parts that hold all that is seen, cut along the queries or the keys.
  template <class Visitor>
  void each_strip(const Scores& scores, bool cuts_keys, Visitor visit) const {
    if (!Backend::kReadsStrips || !strips.of_queries) return visit(scores);
    const ScoreBlock& block = scores.block;
    const Range cut = cuts_keys ? block.keys : block.queries, all = cut.runs(strips.side);
    for (int strip = all.first; strip < all.end(); ++strip) {
      Range seen{0, 0};
      for (int sequence = block.sequences.first; sequence < block.sequences.end(); ++sequence) {
        for (int head = block.heads.first; head < block.heads.end(); ++head)
          seen = seen.joined(*range_of(sequence, head, cuts_keys, strip));
      }
      const Range own = strips.lines_of({strip, 1}, cut.end());
      seen = seen.within(cuts_keys ? block.queries : block.keys);
      visit(cuts_keys ? scores.part(seen, own) : scores.part(own, seen));
    }
  }

  // `entries` get the products of lines of `of_queries` and `of_keys`.
  void fill(const ScoreBlock& block, float* entries, const Heads& of_queries,
            const Heads& of_keys) {
    const Heads out = as_heads(block, entries, false);
    run(block, {lines_from(of_queries, block, block.queries), of_queries},
        {lines_from(of_keys, block, block.keys), of_keys}, {out.first, out}, block.queries.count,
        block.keys.count, of_keys.size, {}, ranges_of(block, false, true));
  }

  // Sums over the block's keys, or if it `is_transposed` over its queries.
  void empty(const ScoreBlock& block, float* entries, bool is_transposed, const Heads& factor,
             const Heads& out) {
    const Range rows = is_transposed ? block.keys : block.queries;
    const Range terms = is_transposed ? block.queries : block.keys;
    const Heads a = as_heads(block, entries, is_transposed);
    Matrix b = lines_from(factor, block, terms);
    std::swap(b.line_stride, b.step_stride);
    run(block, {a.first, a}, {b, factor}, {lines_from(out, block, rows), out}, rows.count,
        factor.size, terms.count, {true, false}, ranges_of(block, is_transposed, false));
  }

 private:
  struct Operand {
    Matrix first;
    const Heads& all;
  };

  const Range* range_of(int sequence, int head, bool of_keys, int strip) const {
    const int64_t mask = strips.visibility.mask_of(sequence, head);
    return strip + (of_keys ? strips.of_keys + mask * strips.across
                            : strips.of_queries + mask * strips.down);
  }

  // Its strides are those of a head and of a sequence, until `run` sets them.
  TileRanges ranges_of(const ScoreBlock& block, bool of_keys, bool are_columns) const {
    if (Backend::kReadsStrips || !strips.of_queries) return {};
    const Range rows = of_keys ? block.keys : block.queries;
    const Range* first = range_of(0, 0, of_keys, 0);
    return {range_of(block.sequences.first, block.heads.first, of_keys, rows.first / strips.side),
            {range_of(0, 1, of_keys, 0) - first, 0, range_of(1, 0, of_keys, 0) - first},
            (of_keys ? block.queries : block.keys).first,
            are_columns,
            !of_keys};
  }

  static Heads as_heads(const ScoreBlock& block, float* entries, bool is_transposed) {
    Matrix first{reinterpret_cast<char*>(entries), DType::float32, 4, block.pitch, 1};
    if (is_transposed) std::swap(first.line_stride, first.step_stride);
    return {first, block.of_sequence, block.of_head};
  }

  static Matrix lines_from(const Heads& heads, const ScoreBlock& block, Range lines) {
    Matrix own = heads.of(block.sequences.first, block.heads.first);
    own.data = own.at(lines.first, 0);
    return own;
  }

  void run(const ScoreBlock& block, Operand a, Operand b, Operand out, int rows, int columns,
           int terms, Hiding hiding, TileRanges ranges) {
    if (rows == 0 || columns == 0) return;
    const int64_t heads = block.heads.count, group = std::min<int64_t>(b.all.group, heads);
    ranges.strides[1] = group * ranges.strides[0];
    ProductPlan plan{
        {a.first, b.first, {}, out.first, rows, columns, terms, hiding},
        {{group, a.all.head_stride, 0, 0, out.all.head_stride},
         {heads / group, group * a.all.head_stride, b.all.head_stride, 0,
          group * out.all.head_stride},
         {block.sequences.count, a.all.batch_stride, b.all.batch_stride, 0, out.all.batch_stride}},
        [&](int64_t bytes) { return partials_.with_room(bytes); }};
    backend_.multiply(plan, ranges);
  }

  Backend& backend_;
  Reused partials_;
};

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
    for (Scores& own : blocks_) {
      own.weights = memory, own.gradients = memory + size * plan_.is_backward();
      filler.fill(own);
      empty(own);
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
    rows.pitch = out.first.line_stride, rows.of_head = out.head_stride, rows.of_sequence = out.batch_stride;
    visit_short_float(out.first.dtype, [&](auto stored) {
      using T = decltype(stored);
      backend_.each(Finish<T, Divides>{rows, reinterpret_cast<const float*>(sums.first.data),
                                       reinterpret_cast<T*>(out.first.data), statistics_, factor},
                    rows.rows(), out.size);
    });
  }

  void empty(const Scores& scores) {
    const auto multiply = [&](float* Scores::* entries, bool is_transposed, const Heads& factor,
                              const Heads& out) {
      if (!out) return;
      products_.each_strip(scores, is_transposed, [&](const Scores& own) {
        products_.empty(own.block, own.*entries, is_transposed, factor, out);
      });
    };
    if (!plan_.is_backward()) return multiply(&Scores::weights, false, call_.values, sums_[0]);
    const ScoreBlock& block = scores.block;
    if (scores.has_all_keys) multiply(&Scores::gradients, false, call_.keys, sums_[0]);
    if (scores.has_all_keys && plan_.of_scores) {
      backend_.each(CopyScores{call_, block, scores.gradients, plan_.of_scores}, block.rows(),
                    block.keys.count);
    }
    if (!scores.has_all_queries) return;
    multiply(&Scores::gradients, true, call_.queries, sums_[1]);
    multiply(&Scores::weights, true, plan_.gradient, plan_.of_values);
  }

  // Calls visit(range) for parts of about equal length, which is a multiple of `unit`.
  template <class Visitor>
  static void in_parts(int32_t count, int64_t most, int unit, Visitor visit) {
    const int parts = runs_in(count, std::clamp<int64_t>(most / unit, 1, runs_in(count, unit)) * unit);
    const int step = runs_in(runs_in(count, parts), unit) * unit;
    for (int first = 0; first < count; first += step) visit(Range{first, step}.within({0, count}));
  }

  static int64_t pitch_of(Range keys) {
    return runs_in(keys.count, Visibility::kSide) * Visibility::kSide;
  }

  void plan_blocks() {
    const Sequence any = call_.sequence(0);
    const Range queries{0, any.queries}, keys{0, any.keys};
    const int64_t of_head = queries.count * pitch_of(keys);
    const auto add = [&](Range sequences, Range heads, Range own_queries, Range own_keys) {
      const bool has_all_keys = own_keys.count == keys.count;
      const bool has_all_queries = own_queries.count == queries.count;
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
        in_parts(queries.count, std::min<int64_t>(most_ / keys.count, queries.count - 1), side_,
                 [&](Range some) { add(own, heads, some, keys); });
        if (!plan_.of_keys && !plan_.of_values) return;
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
};

}  // namespace exact
