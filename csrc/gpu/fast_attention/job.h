// What the kernels of fast attention know of a call.
#pragma once

#include "../../layout/attention/visibility.h"
#include "sheets.h"

namespace exact::gpu {

// The flags of Visibility as bits, for 32 tiles along a strip. A walk then skips that many at once.
struct alignas(8) TileBits {
  uint32_t shows, is_mixed;
};

struct StripBits {
  TileBits* words = nullptr;  // by mask and strip
  int32_t strips = 0, pitch = 0;
};

struct PackFlags {
  Visibility visibility;
  StripBits bits;
  int32_t tiles;  // along a strip
  bool owns_keys;

  EXACT_INLINE void operator()(int64_t row, int word) const {
    const uint8_t* flags = visibility.of_tiles(row / bits.strips);
    const int64_t own = row % bits.strips, pitch = visibility.pitch();
    TileBits found{};
    for (int i = 0, other = 32 * word; i < 32 && other < tiles; ++i, ++other) {
      const uint32_t both = flags[owns_keys ? other * pitch + own : own * pitch + other];
      found.shows |= uint32_t((both & Visibility::kShows) != 0) << i;
      found.is_mixed |= uint32_t((both & Visibility::kIsMixed) != 0) << i;
    }
    bits.words[row * bits.pitch + word] = found;
  }
};

struct FastAttentionJob {
  Attention call;
  Heads result, gradient, of_queries, of_keys, of_values, of_scores;
  Visibility visibility;
  StripBits strip_bits[2];  // of the queries' strips, and of the keys'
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
