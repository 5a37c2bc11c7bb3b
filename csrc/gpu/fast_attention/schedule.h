// Launches fast attention's kernels for tiles, on as many sequences at a time as memory allows.
#pragma once

#include <functional>

#include "../attention/each.h"
#include "backward.h"
#include "forward.h"
#include "rounding.h"

namespace exact::gpu {

template <class Unit, class Kernel, class Launch>
void launch_strips(FastAttentionJob job, int most_shared_bytes, const Launch& launch) {
  const Attention& call = job.call;
  const int shared_bytes = Unit::template lay_out<Kernel>(job, most_shared_bytes);
  const int lines = job.groups * Sheet::kSide;
  const int own = Kernel::kOwnsKeys ? call.keys.lines : call.queries.lines;
  const int others = Kernel::kOwnsKeys ? call.queries.lines : call.keys.lines;
  job.blocks = {job.key_tiles.sequences, 1, lines, call.pages ? 0 : runs_in(own, lines)};
  job.slots_of_head = call.pages ? job.blocks.count(call) : job.blocks.of_sequence;
  const int64_t of_head = int64_t(runs_in(others, Sheet::kSide)) * Kernel::stage_bytes(job);
  job.heads_at_once = std::clamp<int64_t>(kCachedBytes / of_head, 2, 64) *
                      (Kernel::kOwnsKeys ? 1 : lesser(job.keys.group, 8));
  launch(Kernel{}, job, job.blocks.count(call) * call.heads, job.groups * kGroupThreads,
         shared_bytes);
}

// `HasLeanKernels` adds those for calls without a mask or dropout, and for wide heads.
template <class Unit, bool HasLeanKernels, class Launch>
void launch_tiles(const FastAttentionJob& job, int most_shared_bytes, const Launch& launch) {
  const auto run = [&](auto is_general, auto sheets) {
    if (!job.gradient) {
      // An odd sheet's neighbour would be another tile's.
      return job.value_sheets() % sheets == 0
                 ? launch_strips<Unit, FastForward<Unit, is_general, sheets>>(
                       job, most_shared_bytes, launch)
                 : launch_strips<Unit, FastForward<Unit, is_general, 1>>(job, most_shared_bytes,
                                                                         launch);
    }
    launch_strips<Unit, FastQueryGradients<Unit, is_general, sheets>>(job, most_shared_bytes,
                                                                      launch);
    if (job.of_keys || job.of_values)
      launch_strips<Unit, FastKeyGradients<Unit, is_general, sheets>>(job, most_shared_bytes,
                                                                      launch);
  };
  using One = std::integral_constant<int, 1>;
  if constexpr (HasLeanKernels) {
    const auto run_for_heads = [&](auto is_general) {
      std::max(job.sheets(), job.value_sheets()) == 1
          ? run(is_general, One{})
          : run(is_general, std::integral_constant<int, 2>{});
    };
    job.call.mask || job.call.dropout.is_on() ? run_for_heads(std::true_type{})
                                              : run_for_heads(std::false_type{});
  } else {
    run(std::true_type{}, One{});
  }
}

template <class Launch>
class FastAttentionSchedule {
 public:
  FastAttentionSchedule(const AttentionPlan& plan, const Steps<Launch>& steps, Sheet::Order order,
                        bool leaves_lone_queries)
      : plan_(plan), call_(plan.call), launch_(steps.launch) {
    job_.call = call_, job_.result = plan.result, job_.gradient = plan.gradient;
    job_.of_queries = plan.of_queries, job_.of_keys = plan.of_keys;
    job_.of_values = plan.of_values, job_.of_scores = plan.of_scores;
    job_.visibility = Visibility(plan, steps);
    for (int owns_keys = 0; job_.visibility && owns_keys <= plan.is_backward(); ++owns_keys) {
      const int tiles[] = {runs_in(call_.queries.lines, Sheet::kSide),
                           runs_in(call_.keys.lines, Sheet::kSide)};
      const int64_t rows =
          int64_t(job_.visibility.sequences) * job_.visibility.heads * tiles[owns_keys];
      const int pitch = runs_in(tiles[!owns_keys], 32);
      job_.strip_bits[owns_keys] = {plan.allocate<TileBits>(rows * pitch), tiles[owns_keys], pitch};
      steps.each(PackFlags{job_.visibility, job_.strip_bits[owns_keys], tiles[!owns_keys],
                           bool(owns_keys)},
                 rows, pitch);
    }
    job_.order = order, job_.leaves_lone_queries = leaves_lone_queries;
    job_.to_bits = fast::scale_in_bits(call_.scale);
    if (plan.of_scores) store_zeros(call_, plan.of_scores, steps);
  }

  void run(const std::function<void(const FastAttentionJob&)>& multiply) {
    // Queries in pages take the same room for any number of sequences.
    const int64_t for_one = lay_out(1, nullptr), for_another = lay_out(2, nullptr) - for_one;
    const int64_t most = plan_.most_scores ? 4 * plan_.most_scores : kMostScratchBytes;
    const int at_once = std::clamp<int64_t>(most / for_another, 1, call_.batch);
    lay_out(at_once, plan_.scratch(lay_out(at_once, nullptr)));
    for (int first = 0; first < call_.batch; first += at_once) {
      job_.query_tiles.sequences = job_.key_tiles.sequences =
          Range{first, at_once}.within({0, call_.batch});
      Sheet::visit_count(call_, [&](auto sheets) { round<sheets>(); });
      multiply(job_);
    }
  }

 private:
  // Returns the bytes.
  int64_t lay_out(int sequences, char* memory) {
    constexpr int kSide = Sheet::kSide;
    // A block reads the tiles of all its groups, whether or not they exist.
    constexpr int kSpareTiles = kMostGroups - 1;
    job_.query_tiles = {
        {0, sequences}, 1, kSide, call_.pages ? 0 : runs_in(call_.queries.lines, kSide)};
    job_.key_tiles = {{0, sequences}, 1, kSide, runs_in(call_.keys.lines, kSide)};
    int64_t used = 0;
    const auto add = [&](TileRecords& records, const Slots& slots, int group, int bytes) {
      records = {memory ? memory + used : nullptr, bytes, group, int32_t(slots.count(call_))};
      used += (int64_t(call_.heads / group) * records.tiles + kSpareTiles) * bytes;
    };
    const int of_key = job_.sheets() * Sheet::kBytes,
              of_value = job_.value_sheets() * Sheet::kBytes;
    // Which keys are zeroed may then differ among the heads of a group.
    const int key_group = plan_.of_queries && job_.visibility.heads > 1 ? 1 : call_.keys.group;
    add(job_.queries, job_.query_tiles, 1, of_key);
    add(job_.query_facts, job_.query_tiles, 1, kSide * sizeof(fast::QueryFacts));
    add(job_.keys, job_.key_tiles, key_group, of_key);
    add(job_.values, job_.key_tiles, call_.values.group, of_value);
    if (plan_.is_backward()) {
      add(job_.gradients, job_.query_tiles, 1, of_value);
    } else {
      add(job_.value_facts, job_.key_tiles, call_.values.group, sizeof(ValueFacts));
    }
    if (plan_.of_queries) add(job_.key_columns, job_.key_tiles, key_group, of_key);
    if (plan_.of_keys) add(job_.query_columns, job_.query_tiles, 1, of_key);
    if (plan_.of_values) add(job_.gradient_columns, job_.query_tiles, 1, of_value);
    return used;
  }

  template <int MostSheets>
  void round() const {
    using Kernel = RoundOperands<MostSheets>;
    typename Kernel::Job job{job_, {}, {}};
    const int groups[] = {1, job_.keys.group, job_.values.group, 1};
    uint32_t blocks = 0;
    for (int operand = 0; operand < Kernel::kOperands; ++operand) {
      const bool is_by_key = operand == Kernel::kKeys || operand == Kernel::kValues;
      const int tiles = runs_in(is_by_key ? call_.keys.lines : call_.queries.lines, Sheet::kSide);
      // Most sequences in pages are far shorter than the longest.
      job.shares[operand] = call_.pages ? std::min(tiles, 32) : tiles;
      if (operand != Kernel::kGradients || plan_.is_backward())
        blocks +=
            job_.key_tiles.sequences.count * (call_.heads / groups[operand]) * job.shares[operand];
      job.ends[operand] = blocks;
    }
    launch_(Kernel{}, job, blocks, Kernel::kMostThreads, sizeof(typename Kernel::Memory));
  }

  const AttentionPlan& plan_;
  const Attention& call_;
  const Launch& launch_;
  FastAttentionJob job_{};
};

}  // namespace exact::gpu
