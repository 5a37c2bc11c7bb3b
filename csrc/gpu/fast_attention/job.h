// What the kernels of fast attention know of a call.
#pragma once

#include "../../layout/attention/visibility.h"
#include "sheets.h"

namespace exact::gpu {

struct FastAttentionJob {
  Attention call;
  Heads result, gradient, of_queries, of_keys, of_values, of_scores;
  Visibility visibility;
  Sheet::Order order;
  bool leaves_lone_queries;  // to the kernel for decoding
  float to_bits;             // the scale times log2(e)

  Slots query_tiles, key_tiles;  // number the records
  // The first four have tokens as their lines. Forward, the values are digits.
  TileRecords queries, keys, values, gradients;
  TileRecords query_columns, key_columns, gradient_columns;
  TileRecords query_facts, value_facts;

  // Of one launch. A block has `groups` times 128 threads, and each group has a tile.
  Slots blocks;
  int32_t groups, slots_of_head, heads_at_once;
  int32_t held_bytes, stage_bytes, stages;  // of shared memory, for a unit that fetches

  EXACT_INLINE int sheets() const { return Sheet::count_for(call.keys.size); }
  EXACT_INLINE int value_sheets() const { return Sheet::count_for(call.values.size); }

  // With no queries if another kernel has them.
  EXACT_INLINE Sequence sequence(int index) const {
    Sequence own = call.sequence(index);
    if (leaves_lone_queries && own.queries == 1) own.queries = 0;
    return own;
  }
};

}  // namespace exact::gpu
