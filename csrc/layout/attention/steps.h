// Attention's small steps, which every back end runs through its `each`. See visibility.h.
#pragma once

#include "plan.h"

namespace exact {

// Some keys of some queries of some heads. A row of it is a query of one head.
struct ScoreBlock {
  Range sequences, heads, queries, keys;
  // In elements: from query to query, from head to head, and from sequence to sequence.
  int64_t pitch, of_head, of_sequence;

  struct Row {
    int32_t sequence, head, query;
  };

  EXACT_INLINE int64_t rows() const {
    return int64_t(sequences.count) * heads.count * queries.count;
  }

  EXACT_INLINE Row row(uint32_t index) const {
    const uint32_t head = index / queries.count;
    return {int32_t(sequences.first + head / heads.count),
            int32_t(heads.first + head % heads.count),
            int32_t(queries.first + index % queries.count)};
  }

  // Of the row's first key.
  EXACT_INLINE int64_t offset(Row own) const {
    return (own.sequence - sequences.first) * of_sequence + (own.head - heads.first) * of_head +
           (own.query - queries.first) * pitch;
  }
};

inline ScoreBlock all_rows(const Attention& call, int32_t lines) {
  return {{0, call.batch}, {0, call.heads}, {0, lines}, {}, 0, 0, 0};
}

EXACT_INLINE void store_float(const Matrix& matrix, int line, int step, float value) {
  visit_short_float(matrix.dtype, [&](auto stored) EXACT_LAMBDA {
    using T = decltype(stored);
    *reinterpret_cast<T*>(matrix.at(line, step)) = narrow<T>(value);
  });
}

struct StoreZeros {
  ScoreBlock block;
  Heads out;

  EXACT_INLINE void operator()(int64_t index, int column) const {
    const ScoreBlock::Row row = block.row(index);
    store_float(out.of(row.sequence, row.head), row.query, column, 0);
  }
};

template <class Backend>
void store_zeros(const Attention& call, const Heads& out, Backend& backend) {
  ScoreBlock block = all_rows(call, out.lines);
  if (call.pages) block.sequences.count = 1;
  backend.each(StoreZeros{block, out}, block.rows(), out.size);
}

// What is added to each score, and -inf for a hidden key.
struct WriteMask {
  Attention call;
  ScoreBlock block;
  float* mask;

  EXACT_INLINE void operator()(int64_t index, int column) const {
    const ScoreBlock::Row row = block.row(index);
    mask[block.offset(row) + column] = call.added_to_score(call.sequence(row.sequence), row.head,
                                                           row.query, block.keys.first + column);
  }
};

// Dropped entries get -0, and the others are divided. A column is a pair of keys.
struct Drop {
  Attention call;
  ScoreBlock block;
  float* entries;
  float divisor;

  EXACT_INLINE void operator()(int64_t index, int column) const {
    const ScoreBlock::Row row = block.row(index);
    const uint32_t drops = call.dropout.drops_of_pair(
        call.row_of(row.sequence, row.head, row.query), block.keys.first + 2 * column);
    float* pair = entries + block.offset(row) + 2 * column;  // the pitch leaves room for both
    for (int i = 0; i < 2; ++i) pair[i] = drops >> i & 1 ? -0.0f : divide(pair[i], divisor);
  }
};

// For the gradient of a mask. Hidden entries are zeros already.
struct CopyScores {
  Attention call;
  ScoreBlock block;
  const float* entries;
  Heads out;

  EXACT_INLINE void operator()(int64_t index, int column) const {
    const ScoreBlock::Row row = block.row(index);
    const int key = block.keys.first + column;
    if (call.added_to_score(call.sequence(row.sequence), row.head, row.query, key) != -INFINITY) {
      store_float(out.of(row.sequence, row.head), row.query, key,
                  entries[block.offset(row) + column]);
    }
  }
};

// Of one query's softmax. The total is 1 if no key takes part.
struct alignas(8) TopAndTotal {
  float top, total;
};

// Rounds float32 sums to `out`, which is laid out as they are: the result's over its total, and a
// gradient's times the scale.
template <class T, bool Divides>
struct Finish {
  static constexpr int kRun = 4;  // the elements of a column

  ScoreBlock rows;  // whose keys stand for the elements
  const float* sums;
  T* out;
  const TopAndTotal* statistics;
  float factor;

  EXACT_INLINE void operator()(int64_t index, int run) const {
    const int64_t place = rows.offset(rows.row(index)) + kRun * run;
    const int count = rows.keys.count - kRun * run;
    const float divisor = Divides ? statistics[index].total * factor : 1;
    float own[kRun];
    EXACT_UNROLL
    for (int i = 0; i < kRun; ++i) own[i] = i < count ? sums[place + i] : 0;
    EXACT_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (i < count)
        out[place + i] = narrow<T>(Divides ? divide(own[i], divisor) : own[i] * factor);
    }
  }
};

// Whether an entry of the page table, and its sequence's lengths, make sense.
EXACT_INLINE bool is_sound(const Attention& call, int sequence, int entry) {
  const Sequence own = call.sequence(sequence);
  const Pages& pages = call.pages;
  if (own.first_query < 0) return false;
  if (!call.keys_seen_by(own, {0, own.queries}).runs(pages.size).has(entry)) return true;
  return Range{0, pages.count}.has(
      pages.table[sequence * pages.row_stride + entry * pages.entry_stride]);
}

inline constexpr const char* kUnsoundPages =
    "query_starts must ascend within the queries, each of key_lengths must lie between its "
    "sequence's queries and the table's room, and each page that is read must be in the cache";

// Tokens before the first sequence or after the last give zeros.
struct ZeroPadding {
  Attention call;
  Heads out;

  EXACT_INLINE void operator()(int64_t token, int head) const {
    if (token >= call.pages.start(0) && token < call.pages.start(call.batch)) return;
    for (int column = 0; column < out.size; ++column)
      store_float(out.of(0, head), token, column, 0);
  }
};

}  // namespace exact
