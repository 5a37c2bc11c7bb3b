// How the kernels for decoding share out a call.
//
// A row is one query of one head. A group is a few rows that have the same keys and values, so that
// those are read once. Its keys may be cut into parts, with a block for each. The phases are then
// separate launches, and otherwise one. Lengths are read on the device alone.
#pragma once

#include <numeric>

#include "../../layout/attention/plan.h"
#include "../team.h"

namespace exact::gpu {

// Numbers units of `unit` rows, so that each sequence starts a new one. `per_query` rows belong to
// each query. Unless those are whole units, a number is set aside for each sequence.
struct Slots {
  Range sequences;
  int32_t per_query, unit;
  int32_t of_sequence;  // 0 if that is up to the pages' query_starts

  struct Slot {
    int32_t sequence, number;
  };

  EXACT_INLINE bool has_spares() const { return per_query % unit != 0; }

  int64_t count(const Attention& call) const {
    if (of_sequence) return int64_t(of_sequence) * sequences.count;
    return int64_t(call.queries.lines) * per_query / unit + has_spares() * sequences.count;
  }

  EXACT_INLINE uint32_t first_of(const Attention& call, int sequence) const {
    const uint32_t earlier = sequence - sequences.first;
    if (of_sequence) return earlier * of_sequence;
    const int64_t queries = int64_t(call.pages.start(sequence)) - call.pages.start(sequences.first);
    return uint32_t(lesser(queries > 0 ? queries : 0, call.queries.lines)) * per_query / unit +
           has_spares() * earlier;
  }

  EXACT_INLINE Slot operator()(const Attention& call, uint32_t slot) const {
    if (of_sequence) return {int(sequences.first + slot / of_sequence), int(slot % of_sequence)};
    int low = sequences.first, high = sequences.end();
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (first_of(call, middle) <= slot ? low : high) = middle;
    }
    return {low, int(slot - first_of(call, low))};
  }
};

struct RowGroup {
  Sequence sequence;
  int32_t first_head, sharing;  // the heads that share its keys
  int32_t first_row, rows;
  Range keys;  // that some row may see

  EXACT_INLINE int head(int row) const { return first_head + uint32_t(first_row + row) % sharing; }
  EXACT_INLINE int query(int row) const { return uint32_t(first_row + row) / sharing; }
};

struct RowGroupJob {
  enum Phase : uint32_t { kScore = 1, kWeigh = 2, kWeighAgain = 4, kFinish = 8 };
  static constexpr int kKeysAtOnce = 32;  // parts start at multiples of this

  Attention call;
  Heads out;
  Slots slots;
  bool takes_lone_queries = false;  // and leaves the other sequences
  bool guesses = false;             // for the fast kernel, which says what
  uint32_t first_group = 0, parts = 1, phases = 0;
  int32_t rows;   // of a group, at most
  int32_t pitch;  // of a row of scores
  float* scores;  // by group and row
  char* records;  // by group and part
  int32_t record_bytes;

  EXACT_INLINE RowGroup group(uint32_t block) const {
    const uint32_t index = first_group + block / parts, shared = call.heads / slots.per_query;
    const Slots::Slot slot = slots(call, index / shared);
    const Sequence sequence = call.sequence(slot.sequence);
    const int queries = takes_lone_queries ? sequence.queries == 1 : sequence.queries;
    const Range own = Range{slot.number * rows, rows}.within({0, queries * slots.per_query});
    RowGroup found{sequence,        int(index % shared * slots.per_query),
                   slots.per_query, own.first,
                   own.count,       {0, 0}};
    if (own.count != 0) found.keys = call.keys_seen_by(sequence, own.runs(slots.per_query));
    return found;
  }

  EXACT_INLINE Range keys_of_part(const RowGroup& group, uint32_t block) const {
    const Range all = group.keys.runs(kKeysAtOnce);
    const int each = runs_in(all.count, parts);
    const Range own = Range{all.first + int(block % parts) * each, each}.within(all);
    return Range{own.first * kKeysAtOnce, own.count * kKeysAtOnce}.within({0, group.keys.end()});
  }

  EXACT_INLINE float* scores_of(uint32_t block, int row) const {
    return scores + (int64_t(block / parts) * rows + row) * pitch;
  }

  template <class Record>
  EXACT_INLINE Record& record(uint32_t block, uint32_t part) const {
    return *reinterpret_cast<Record*>(records +
                                      int64_t(block - block % parts + part) * record_bytes);
  }
};

inline constexpr int64_t kMostScratchBytes = 1 << 30;

// By a model of the time, in which a round of blocks takes as long as its keys and some more.
template <class Kernel>
int count_of_parts(int64_t groups, int keys, int blocks_at_once) {
  constexpr int kMostParts = 128;
  const auto time = [&](int parts) {
    const int own = runs_in(runs_in(keys, parts), Kernel::kKeysAtOnce) * Kernel::kKeysAtOnce;
    const int64_t rounds = ceil_div(groups * parts, blocks_at_once);
    // A lone part saves the launches.
    return rounds * (own + Kernel::kKeysOfStart) + (parts > 1) * Kernel::kKeysOfStart + parts;
  };
  int best = runs_in(keys, Kernel::kMostKeysOfPart);
  for (int parts = best + 1; parts <= std::min(kMostParts, runs_in(keys, Kernel::kKeysAtOnce));
       ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

// `Kernel` has kRows, those three counts of keys, record_bytes(call), shared_bytes(call) and
// guesses(job).
template <class Kernel, class Launch>
void schedule_row_groups(const AttentionPlan& plan, bool takes_lone_queries, int processors,
                         const Launch& launch) {
  const Attention& call = plan.call;
  const int sharing = std::gcd(call.keys.group, call.values.group);
  const int64_t most_rows = int64_t(takes_lone_queries ? 1 : call.queries.lines) * sharing;
  RowGroupJob job;
  job.call = call, job.out = plan.result, job.takes_lone_queries = takes_lone_queries;
  const bool decodes = call.queries.lines <= (call.pages ? call.batch : 1) || takes_lone_queries;
  job.rows = decodes ? runs_in(sharing, runs_in(sharing, Kernel::kRows))
                     : lesser(Kernel::kRows, most_rows);
  const bool is_ragged = call.pages && !takes_lone_queries;
  job.slots = {{0, call.batch}, sharing, job.rows, is_ragged ? 0 : runs_in(most_rows, job.rows)};
  job.pitch = runs_in(call.keys.lines, job.kKeysAtOnce) * job.kKeysAtOnce;
  job.record_bytes = ceil_div(Kernel::record_bytes(call), 16) * 16;

  const int keys = lesser(call.keys.lines, int64_t(call.window) + 2 * job.kKeysAtOnce);
  const int64_t groups = job.slots.count(call) * (call.heads / sharing);
  const int64_t of_group = int64_t(job.rows) * job.pitch;
  const int64_t at_once = std::clamp<int64_t>(
      (plan.most_scores ? plan.most_scores : kMostScratchBytes / 4) / (of_group + job.record_bytes),
      1, groups);
  job.parts = count_of_parts<Kernel>(at_once, keys, Kernel::kLeastBlocks * processors);
  job.guesses = Kernel::guesses(call, groups);
  job.scores = plan.allocate<float>(at_once * of_group);
  job.records = plan.scratch(at_once * job.parts * job.record_bytes);
  for (; job.first_group < groups; job.first_group += at_once) {
    const auto run = [&](uint32_t phases) {
      job.phases = phases;
      launch(Kernel{}, job, std::min(at_once, groups - job.first_group) * job.parts,
             Kernel::kMostThreads, Kernel::shared_bytes(call));
    };
    if (job.parts == 1) {
      run(job.kScore | job.kWeigh | job.kWeighAgain | job.kFinish);
    } else {
      run(job.kScore), run(job.kWeigh);
      if (job.guesses) run(job.kWeighAgain);
      run(job.kFinish);
    }
  }
}

EXACT_INLINE bool has_whole_packs(const Heads& heads) {
  return heads.alignment == kPackBytes && heads.size * heads.first.element_bytes % kPackBytes == 0;
}

// `Length` elements of a line from `first` on, with zeros beyond its end or for no line.
template <class T, int Length, bool HasWholePacks>
EXACT_INLINE Pack<T, Length> load_terms(const Heads& heads, const char* line, int first) {
  const T* from = reinterpret_cast<const T*>(line);
  Pack<T, Length> pack{};
  if (!line || first >= heads.size) return pack;
  if constexpr (HasWholePacks) return load_aligned<Length>(from + first);
  const int64_t stride = opaque(heads.first.step_stride);
  from += first * stride;
  EXACT_UNROLL
  for (int i = 0; i < Length; ++i) pack.set(i, first + i < heads.size ? from[i * stride] : T{});
  return pack;
}

}  // namespace exact::gpu
