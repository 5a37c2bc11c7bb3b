// The matrix products that fill a block of scores, and that empty it.
#pragma once

#include <algorithm>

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

  Strips strips;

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
        block.keys.count, of_keys.size, {}, with_ranges({}, block, false, true));
  }

  // Sums over the block's keys, or if it `is_transposed` over its queries.
  void empty(const ScoreBlock& block, float* entries, bool is_transposed, const Heads& factor,
             const Heads& out, ProductHints hints) {
    const Range rows = is_transposed ? block.keys : block.queries;
    const Range terms = is_transposed ? block.queries : block.keys;
    const Heads a = as_heads(block, entries, is_transposed);
    Matrix b = lines_from(factor, block, terms);
    std::swap(b.line_stride, b.step_stride);
    run(block, {a.first, a}, {b, factor}, {lines_from(out, block, rows), out}, rows.count,
        factor.size, terms.count, {true, false}, with_ranges(hints, block, is_transposed, false));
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

  // `run` adds the stride of a group of heads.
  ProductHints with_ranges(ProductHints hints, const ScoreBlock& block, bool of_keys,
                           bool are_columns) const {
    if (Backend::kReadsStrips || !strips.of_queries) return hints;
    const Range rows = of_keys ? block.keys : block.queries;
    const Range* first = range_of(0, 0, of_keys, 0);
    hints.ranges =
        range_of(block.sequences.first, block.heads.first, of_keys, rows.first / strips.side);
    hints.strides[0] = range_of(0, 1, of_keys, 0) - first;
    hints.strides[2] = range_of(1, 0, of_keys, 0) - first;
    hints.origin = (of_keys ? block.queries : block.keys).first;
    hints.are_columns = are_columns, hints.grow = !of_keys;
    return hints;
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
           int terms, Hiding hiding, ProductHints hints) {
    if (rows == 0 || columns == 0) return;
    const int64_t heads = block.heads.count, group = std::min<int64_t>(b.all.group, heads);
    hints.strides[1] = group * hints.strides[0];
    ProductPlan plan{
        {a.first, b.first, {}, out.first, rows, columns, terms, hiding},
        {{group, a.all.head_stride, 0, 0, out.all.head_stride},
         {heads / group, group * a.all.head_stride, b.all.head_stride, 0,
          group * out.all.head_stride},
         {block.sequences.count, a.all.batch_stride, b.all.batch_stride, 0, out.all.batch_stride}},
        [&](int64_t bytes) { return partials_.with_room(bytes); }};
    backend_.multiply(plan, hints);
  }

  Backend& backend_;
  Reused partials_;
};

}  // namespace exact
