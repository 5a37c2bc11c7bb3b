// A team is a group of 2^n threads in one block that work together on one line of a tensor (see
// math/line_op.h). Its threads are its members.
//
// A back end's `Block` gives a thread its `index`, `thread` and `threads`, and:
//   exchange(words, bit)  swaps a few words with the thread whose number differs in that bit
//   any(flag, bits)       over at least the threads that differ in the lowest `bits` bits, and over
//                         all that must call `exchange` together with those
//   of_neighbour(word, bit), sync_quad()   among four adjacent threads, with no shared memory
//   sync(), shared(), atomic_add, fail, fail_on_pages
//   kWarpBits             the bits for which `exchange` needs no shared memory
#pragma once

#include "../layout/lines.h"
#include "pack.h"

namespace exact::gpu {

// The most that one `exchange` moves, for each thread.
inline constexpr int kExchangeWords = 6;

inline int ceil_log2(int64_t count) { return count <= 1 ? 0 : 64 - leading_zeros(count - 1); }
inline int64_t ceil_div(int64_t count, int64_t each) { return (count + each - 1) / each; }

// The thread numbers of a team's members differ in `bits` bits, from `first_bit` up. To coalesce
// loads, those are the lowest bits if a line's elements are adjacent in memory, and otherwise the
// highest.
struct TeamShape {
  uint32_t threads, first_bit, bits;

  static TeamShape of(int block_bits, int team_bits, bool is_across_memory) {
    return {1u << block_bits, uint32_t(is_across_memory ? block_bits - team_bits : 0),
            uint32_t(team_bits)};
  }

  uint32_t teams() const { return threads >> bits; }
  uint32_t exchange_bytes() const { return threads * kExchangeWords * 4; }
};

// Takes the words of the thread whose number differs in the bits `flipped`.
template <class Block, int Length>
EXACT_INLINE void exchange_through_memory(const Block& block, uint32_t (&words)[Length],
                                          uint32_t flipped) {
  const uint32_t thread = block.thread(), threads = block.threads();
  uint32_t* shared = block.shared();
  EXACT_UNROLL
  for (int i = 0; i < Length; ++i) shared[i * threads + thread] = words[i];
  block.sync();
  EXACT_UNROLL
  for (int i = 0; i < Length; ++i) words[i] = shared[i * threads + (thread ^ flipped)];
  block.sync();
}

// A team of one thread, for divergent code, which must not contain a barrier even if that never
// runs.
struct Alone {
  EXACT_INLINE uint32_t size() const { return 1; }
  EXACT_INLINE uint32_t member() const { return 0; }
  EXACT_INLINE bool any(bool flag) const { return flag; }
  template <class Value>
  EXACT_INLINE void merge(Value&) const {}
};

template <class Block>
struct Team {
  Block block;
  uint32_t first_bit, bits;

  EXACT_INLINE Team(Block block, TeamShape shape)
      : block(block), first_bit(shape.first_bit), bits(shape.bits) {}

  EXACT_INLINE uint32_t size() const { return 1u << bits; }
  EXACT_INLINE uint32_t member() const { return block.thread() >> first_bit & (size() - 1); }

  // This team's number among the teams of all blocks, if its block has the number `index`.
  EXACT_INLINE int64_t number(uint32_t index) const {
    const uint32_t own = first_bit ? block.thread() % (1u << first_bit) : block.thread() >> bits;
    return int64_t(index) * (block.threads() >> bits) + own;
  }

  // The calls below synchronise. Every thread of the block must make them, except threads that have
  // returned because `any` gave false.
  EXACT_INLINE bool any(bool flag) const { return block.any(flag, first_bit + bits); }

  // As `any`, but cheaper, for a flag that is the same in all members of a team.
  EXACT_INLINE bool any_team(bool flag) const {
    return size() == block.threads() ? flag : any(flag);
  }

  // An all-reduce: merges the values of all members, and gives each of them the result.
  template <class Value>
  EXACT_INLINE void merge(Value& value) const {
    uint32_t end = first_bit + bits;
    if constexpr (Block::kWarpBits > 0 && sizeof(Value) <= 16) {
      if (first_bit == 0 && bits >= Block::kWarpBits) {
        EXACT_UNROLL
        for (uint32_t bit = 0; bit < Block::kWarpBits; ++bit) value.merge(partners(value, bit));
        end -= Block::kWarpBits;
        if (end != 0) value = from_warp_of_lane(value);
      }
    }
    EXACT_KEEP_LOOP
    for (uint32_t bit = first_bit; bit < end; ++bit) value.merge(partners(value, bit));
  }

  // As `merge`, and also an exclusive scan: merges the values of the earlier members into `before`.
  template <class Value>
  EXACT_INLINE void scan(Value& value, Value& before) const {
    EXACT_KEEP_LOOP
    for (uint32_t bit = first_bit; bit < first_bit + bits; ++bit) {
      const Value other = partners(value, bit);
      if (block.thread() >> bit & 1) before.merge(other);
      value.merge(other);
    }
  }

 private:
  // Each lane fetches the value of another of the team's warps, so one pass through memory is
  // enough.
  template <class Value>
  EXACT_INLINE Value from_warp_of_lane(Value value) const {
    uint32_t words[sizeof(Value) / 4];
    memcpy(words, &value, sizeof(Value));
    exchange_through_memory(block, words, block.thread() << Block::kWarpBits & (size() - 1));
    memcpy(static_cast<void*>(&value), words, sizeof(Value));
    return value;
  }

  template <class Value>
  EXACT_INLINE Value partners(Value value, uint32_t bit) const {
    constexpr int kWords = sizeof(Value) / 4;
    constexpr int kLength = kWords < kExchangeWords ? kWords : kExchangeWords;
    constexpr int kPieces = (kWords + kLength - 1) / kLength;
    uint32_t words[kPieces][kLength] = {};
    memcpy(words, &value, sizeof(Value));
    if constexpr (kPieces <= 4) {
      EXACT_UNROLL
      for (int i = 0; i < kPieces; ++i) block.exchange(words[i], bit);
    } else {
      EXACT_KEEP_LOOP
      for (int i = 0; i < kPieces; ++i) block.exchange(words[i], bit);
    }
    memcpy(static_cast<void*>(&value), words, sizeof(Value));
    return value;
  }
};

}  // namespace exact::gpu
