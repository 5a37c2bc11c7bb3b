// The rounded operands of fast attention, as matrix units read them.
//
// A tile is 64 tokens. A sheet is 64 lines of 128 bytes, and a tile has one for each 64 columns of
// the head. Its lines are either
// - the tokens, with 64 bfloat16 terms each,
// - the columns, with the 64 tokens' bfloat16 terms each, or
// - the columns of the values, with the 64 tokens' high digits and then their low ones.
#pragma once

#include "../../math/fast_attention.h"
#include "../attention/row_groups.h"

namespace exact::gpu {

// What the second-level cache can be expected to keep.
inline constexpr int64_t kCachedBytes = 24 << 20;

struct Sheet {
  static constexpr int kSide = fast::kTokens, kBytes = kSide * 128;
  static constexpr int kMostOfHead = fast::kLargestHead / kSide;

  using Chunk = Pack<BFloat16, 8>;

  // Hopper reads swizzled lines from shared memory. In the other order, a warp's load of 512
  // adjacent bytes gives each lane what mma.sync expects of it.
  enum Order { kSwizzled, kByLane };

  static EXACT_INLINE int offset(Order order, uint32_t line, uint32_t chunk) {
    if (order == kSwizzled) return line * 128 + (chunk ^ line % 8) * 16;
    return (line / 8 * 2 + chunk / 4) * 512 + (line % 8 * 4 + chunk % 4) * 16;
  }

  // Where the lines are columns: which of a line's 32 words a chunk holds. Both factors of any
  // other product have the same order, which therefore does not matter.
  static EXACT_INLINE int word_of(Order order, uint32_t chunk, int i) {
    return order == kSwizzled ? 4 * chunk + i : chunk / 4 * 16 + 4 * i + chunk % 4;
  }

  // The token of a byte in word 0 to 15. A thread's scores are pairs of tokens that lie 8 apart.
  static EXACT_INLINE int token_of(uint32_t word, int byte) {
    return word / 4 * 16 + word % 4 * 2 + byte / 2 * 8 + byte % 2;
  }

  static EXACT_INLINE int count_for(int size) { return larger_of(runs_in(size, kSide), 1); }

  // Calls visit(count) with a constant 1, 2 or 4 that both the keys and the values fit.
  template <class Visitor>
  static void visit_count(const Attention& call, Visitor visit) {
    const int count = count_for(std::max(call.keys.size, call.values.size));
    if (count == 1) return visit(std::integral_constant<int, 1>{});
    if (count == 2) return visit(std::integral_constant<int, 2>{});
    visit(std::integral_constant<int, kMostOfHead>{});
  }
};

// A record of `bytes` for each tile of each head, of some sequences.
struct TileRecords {
  char* data = nullptr;
  int32_t bytes = 0, group = 1;  // the query heads that share one head
  int32_t tiles = 0;             // of one head in all those sequences

  EXACT_INLINE explicit operator bool() const { return data != nullptr; }
  EXACT_INLINE char* at(uint32_t query_head, uint32_t tile) const {
    return data + (int64_t(query_head / group) * tiles + tile) * bytes;
  }
};

struct ValueFacts {
  float exponents[Sheet::kSide], powers[Sheet::kSide];  // as in fast::ValueRounder
};

// Merges a value among the threads whose numbers differ in these bits alone.
template <int FirstBit, int EndBit, class Block, class Value>
EXACT_INLINE void merge_among(const Block& block, Value& value) {
  EXACT_UNROLL
  for (int bit = FirstBit; bit < EndBit; ++bit) {
    uint32_t words[sizeof(Value) / 4];
    Value other;
    memcpy(words, &value, sizeof(Value));
    EXACT_UNROLL
    for (uint32_t& word : words) word = block.of_neighbour(word, bit);
    memcpy(static_cast<void*>(&other), words, sizeof(Value));
    value.merge(other);
  }
}

template <class Block, class Value>
EXACT_INLINE void merge_in_quads(const Block& block, Value& value) {
  merge_among<0, 2>(block, value);
}

template <class T>
struct Added {
  T value = 0;

  EXACT_INLINE void merge(Added other) { value += other.value; }
};

// Of a line that four adjacent threads share. each_word(visit) gives this thread's words.
template <class Block, class EachWord>
EXACT_INLINE int largest_of(const Block& block, EachWord each_word) {
  fast::Largest largest;
  each_word([&](uint32_t word) EXACT_LAMBDA { largest.add(word); });
  merge_in_quads(block, largest);
  return largest.bits();
}

template <class Block, class EachWord>
EXACT_INLINE fast::LineRounder rounder_of(const Block& block, EachWord each_word) {
  const int largest = largest_of(block, each_word);
  const fast::LineGauge gauge(largest);
  Added<uint32_t> squares;
  each_word([&](uint32_t word) EXACT_LAMBDA {
    squares.value += gauge.square(fast::low_term(word)) + gauge.square(fast::high_term(word));
  });
  merge_in_quads(block, squares);
  return {largest, squares.value};
}

// A quarter of a token's line: every fourth chunk. The sheets beyond the head's own are zeros.
template <int Sheets>
struct LineShare {
  Sheet::Chunk chunks[2 * Sheets];

  template <bool IsAligned = false>
  static EXACT_INLINE LineShare of(const Heads& heads, const char* line, int quarter) {
    LineShare own;
    const auto load = [&](auto is_aligned) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int i = 0; i < 2 * Sheets; ++i)
        own.chunks[i] =
            load_terms<BFloat16, 8, decltype(is_aligned)::value>(heads, line, 32 * i + 8 * quarter);
    };
    IsAligned || has_whole_packs(heads) ? load(std::true_type{}) : load(std::false_type{});
    return own;
  }

  template <class Visitor>
  EXACT_INLINE void each(Visitor visit) {
    EXACT_UNROLL
    for (int i = 0; i < 2 * Sheets; ++i) {
      EXACT_UNROLL
      for (uint32_t& word : chunks[i].words) visit(word);
    }
  }

  template <class Block>
  EXACT_INLINE int largest(const Block& block) {
    return largest_of(block, [&](auto visit) EXACT_LAMBDA { each(visit); });
  }

  // Returns the quantum.
  template <bool InQuanta, class Block>
  EXACT_INLINE float round(const Block& block) {
    const fast::LineRounder rounder =
        rounder_of(block, [&](auto visit) EXACT_LAMBDA { each(visit); });
    each([&](uint32_t& word) EXACT_LAMBDA { word = rounder.both<InQuanta>(word); });
    return rounder.quantum;
  }
};

// Byte i of the result is byte `selector >> 4 i & 7` of the pair, in which a comes first.
EXACT_INLINE uint32_t pick_bytes(uint32_t a, uint32_t b, uint32_t selector) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, selector);
#else
  uint32_t picked = 0;
  EXACT_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t own = selector >> 4 * i & 7;
    picked |= ((own < 4 ? a : b) >> own % 4 * 8 & 0xff) << 8 * i;
  }
  return picked;
#endif
}

// Word i of `digits` gets byte i of each of the four numbers.
template <int Count>
EXACT_INLINE void split_digits(const uint32_t (&numbers)[4], uint32_t (&digits)[Count]) {
  const uint32_t left = pick_bytes(numbers[0], numbers[1], 0x5140);
  const uint32_t right = pick_bytes(numbers[2], numbers[3], 0x5140);
  digits[0] = pick_bytes(left, right, 0x5410), digits[1] = pick_bytes(left, right, 0x7632);
  if constexpr (Count == 3) {
    digits[2] = pick_bytes(pick_bytes(numbers[0], numbers[1], 0x62),
                           pick_bytes(numbers[2], numbers[3], 0x62), 0x5410);
  }
}

inline constexpr uint32_t kLowDigitOffsets = 0x80808080;

}  // namespace exact::gpu
