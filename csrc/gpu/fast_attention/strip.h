// What the kernels for tiles have in common. A group of 128 threads has one tile of queries, or of
// keys, and walks along the tiles of the other kind. Thread 32 w + 4 g + c has rows 16 w + g and
// 16 w + g + 8 of each product, and of each 8 columns the pair at 2 c, as tensor cores hold them.
//
// A back end's `Unit` multiplies. With `a` from `hold` and `b` from a tile's spans, it has:
//   multiply(p, a, b, sheets)    p = a times b, whose lines are tokens
//   multiply(p, words, b)        p = the threads' bfloat16 words times one sheet of columns
//   weigh(sums, digits, b)       adds the five products of digits
//   finish(arrays...)            waits for all those, which write or read these arrays
//   lay_out<Kernel>(job, bytes)  fills in how the job uses shared memory, and returns how much
//   hold(spans)                  makes each group's own sheets readable
//   each_tile(walk, spans_of, visit)   calls visit(tile, spans) with readable copies of the spans
#pragma once

#include "job.h"

namespace exact::gpu {

inline constexpr int kGroupThreads = 128, kMostGroups = 3;

// For a kernel whose threads need so many registers.
struct Occupancy {
  int groups, blocks;  // of a block, and of a multiprocessor
};

struct Span {
  const char* data;
  uint32_t bytes;
};

// Sheets come first, so that they stay aligned when they are copied back to back.
template <int Count>
struct Spans {
  Span of[Count];

  EXACT_INLINE const char* operator[](int i) const { return of[i].data; }
};

// Element i of a thread's 32 is in row i / 2 % 2 of its two.
using Products = float[32];
EXACT_INLINE int row_in_thread(int i) { return i / 2 % 2; }

EXACT_INLINE void replace(Products& p, uint32_t elements, float by) {
  EXACT_UNROLL
  for (int i = 0; i < 32; ++i) p[i] = elements >> i & 1 ? by : p[i];
}

// Of the weights' three digits and the values' two, by rising weight.
using DigitSums = int32_t[3][32];

// `IsGeneral` is for masks and dropout.
template <class Block, bool OwnsKeys, bool IsGeneral>
class Strip {
 public:
  static constexpr bool kOwnsKeys = OwnsKeys;

  Sequence sequence;
  int head, first_tile;  // the block's

  EXACT_INLINE Strip(const FastAttentionJob& job, const Block& block, int group)
      : job_(job), call_(job.call), block_(block), group_(group) {
    // The longest strips of a few heads go first. Fewer heads would leave a longer tail, and more
    // would not share the cache.
    const uint32_t slots = job.slots_of_head, units = job.blocks.of_sequence
                                                          ? job.blocks.sequences.count * call_.heads
                                                          : call_.heads;
    const uint32_t band = block.index() / (slots * job.heads_at_once) * job.heads_at_once;
    const uint32_t width = lesser_of(job.heads_at_once, units - band);
    const uint32_t rest = block.index() - band * slots, unit = band + rest % width;
    const uint32_t turn = OwnsKeys ? rest / width : slots - 1 - rest / width;
    const Slots::Slot slot = job.blocks(call_, unit / call_.heads * slots + turn);
    sequence = job.sequence(slot.sequence), head = unit % call_.heads;
    first_tile = slot.number * job.groups;

    const auto others_of = [&](int first, int count) EXACT_LAMBDA {
      const Range own{first, count};
      return OwnsKeys ? call_.queries_that_see(sequence, own) : call_.keys_seen_by(sequence, own);
    };
    tiles = others_of(first_tile * kSide, job.groups * kSide).runs(kSide);
    own_tiles_ = others_of(tile() * kSide, kSide).runs(kSide);
    const int last = lesser_of(tile() * kSide + kSide, lines()) - 1;
    plain_tiles_ = others_of(tile() * kSide, 1).within(others_of(last, 1)).whole_runs(kSide);
    if (IsGeneral && job.visibility) {
      const int64_t mask = job.visibility.mask_of(sequence.index, head);
      bits_ = strip_bits().words + (mask * strip_bits().strips + first_tile) * strip_bits().pitch;
    }
  }

  EXACT_INLINE int lines() const { return OwnsKeys ? sequence.keys : sequence.queries; }
  EXACT_INLINE bool exists() const { return first_tile * kSide < lines(); }
  EXACT_INLINE int tile() const { return first_tile + group_; }
  EXACT_INLINE int row(int which) const {
    return block_.thread() % kGroupThreads / 32 * 16 + block_.thread() % 32 / 4 + 8 * which;
  }
  EXACT_INLINE int line(int which) const { return tile() * kSide + row(which); }
  EXACT_INLINE int column(int i) const { return i / 4 * 8 + block_.thread() % 4 * 2 + i % 2; }

  // Of this sequence's first tile.
  EXACT_INLINE Span first_of(const TileRecords& records, bool is_of_keys) const {
    const Slots& slots = is_of_keys ? job_.key_tiles : job_.query_tiles;
    return {records.at(head, slots.first_of(call_, sequence.index)), uint32_t(records.bytes)};
  }
  static EXACT_INLINE Span nth(Span first, int tile) {
    return {first.data + int64_t(tile) * first.bytes, first.bytes};
  }

  // The walk: all that some group of the block sees is within `tiles`.
  Range tiles;
  EXACT_INLINE int first_from(int other) const {
    for (; IsGeneral && bits_ && other < tiles.end(); other = (other | 31) + 1) {
      uint32_t shows = 0;
      EXACT_UNROLL
      for (int group = 0; group < kMostGroups; ++group) {
        if (group < job_.groups && first_tile + group < strip_bits().strips)
          shows |= bits_of_tiles(group, other).shows >> other % 32;
      }
      if (shows != 0) return other + 63 - leading_zeros(shows & -shows);
    }
    return other;
  }
  EXACT_INLINE bool sees(int other) const {
    return own_tiles_.has(other) &&
           (!IsGeneral || !bits_ || bits_of_tiles(group_, other).shows >> other % 32 & 1);
  }

  // Turns products into scores, with to_bits(i) for each. Returns a bit for each that is hidden.
  template <class ToBits>
  EXACT_INLINE uint32_t score(Products& p, int other, ToBits to_bits) const {
    const bool reads_mask =
        IsGeneral && bits_ && bits_of_tiles(group_, other).is_mixed >> other % 32 & 1;
    if (!reads_mask) {
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) p[i] *= to_bits(i);
      if (plain_tiles_.has(other)) return 0;
    }
    uint32_t hidden = beyond_ranges(other);
    if (reads_mask) add_mask(p, hidden, other, to_bits);
    replace(p, hidden, -INFINITY);
    return hidden;
  }

  // A bit for each weight that dropout takes.
  EXACT_INLINE uint32_t dropped(int other) const {
    if (!IsGeneral || !call_.dropout.is_on()) return 0;
    const int64_t first_row = call_.row_of(sequence.index, head, 0);
    uint32_t bits = 0;
    EXACT_KEEP_LOOP
    for (int i = 0; i < 32; i += OwnsKeys ? 1 : 2) {
      const int own = line(row_in_thread(i)), across = other * kSide + column(i);
      bits |= (OwnsKeys ? call_.dropout.drops(first_row + across, own)
                        : call_.dropout.drops_of_pair(first_row + own, across))
              << i;
    }
    return bits;
  }

  // value(i) for the 64 columns from `first` on, of an output that is dense.
  template <class Value>
  EXACT_INLINE void store(const Heads& out, int first, Value value) const {
    uint32_t pairs[16];
    EXACT_UNROLL
    for (int i = 0; i < 32; i += 2) pairs[i / 2] = narrow_pair<BFloat16>(value(i), value(i + 1));
    const Tokens all = call_.queries_of(out, sequence, head);
    const int left = out.size - first - column(0);
    EXACT_UNROLL
    for (int which = 0; which < 2; ++which) {
      if (line(which) >= lines()) continue;
      auto* to = reinterpret_cast<BFloat16*>(all[line(which)]) + first + column(0);
      if (out.size % 2 == 0) {
        EXACT_UNROLL
        for (int j = 0; j < 8; ++j) {
          if (8 * j < left) *reinterpret_cast<uint32_t*>(to + 8 * j) = pairs[2 * j + which];
        }
      } else {
        EXACT_UNROLL
        for (int j = 0; j < 16; ++j) {
          const int at = j / 2 * 8 + j % 2;
          if (at < left) to[at].bits = pairs[j / 2 * 2 + which] >> j % 2 * 16;
        }
      }
    }
  }

 private:
  static constexpr int kSide = Sheet::kSide;

  EXACT_INLINE const StripBits& strip_bits() const { return job_.strip_bits[OwnsKeys]; }
  EXACT_INLINE const TileBits& bits_of_tiles(int group, uint32_t other) const {
    return bits_[group * strip_bits().pitch + other / 32];
  }

  EXACT_INLINE uint32_t beyond_ranges(int other) const {
    uint32_t hidden = 0;
    EXACT_UNROLL
    for (int which = 0; which < 2; ++which) {
      const Range own{opaque(line(which)), 1};
      Range seen =
          OwnsKeys ? call_.queries_that_see(sequence, own) : call_.keys_seen_by(sequence, own);
      seen.first -= other * kSide + column(0);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        if (row_in_thread(i) == which) hidden |= uint32_t(!seen.has(i / 4 * 8 + i % 2)) << i;
      }
    }
    return hidden;
  }

  template <class ToBits>
  EXACT_INLINE void add_mask(Products& p, uint32_t& hidden, int other, ToBits to_bits) const {
    const Matrix mask = call_.mask.of(sequence.index, head);
    const int own = opaque(line(0)), across = other * kSide + column(0);
    const char* first = OwnsKeys ? mask.at(across, own) : mask.at(own, across);
    const int64_t down = OwnsKeys ? mask.step_stride : mask.line_stride;
    const int64_t along = OwnsKeys ? mask.line_stride : mask.step_stride;
    const auto add = [&](auto stored, auto widened) EXACT_LAMBDA {
      const auto* from = reinterpret_cast<const decltype(stored)*>(first);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        const int64_t offset = row_in_thread(i) * 8 * down + (i / 4 * 8 + i % 2) * along;
        const float added = widened(hidden >> i & 1 ? stored : from[offset]);
        hidden |= uint32_t(added == -INFINITY) << i;
        p[i] = libm::fma(p[i], to_bits(i), fast::mask_in_bits(added));
      }
    };
    if (mask.element_bytes == 1) {
      add(uint8_t(), [](uint8_t shows) EXACT_LAMBDA { return shows ? 0 : -INFINITY; });
    } else if (mask.element_bytes == 2) {
      add(BFloat16{}, [](BFloat16 entry) EXACT_LAMBDA { return widen(entry); });
    } else {
      add(float(), [](float entry) EXACT_LAMBDA { return entry; });
    }
  }

  const FastAttentionJob& job_;
  const Attention& call_;
  const Block block_;
  const int group_;
  Range own_tiles_, plain_tiles_;   // that this group sees in part, and whole but for the mask
  const TileBits* bits_ = nullptr;  // of the block's first strip
};

// A strip of queries, with the passes that both directions need.
template <class Unit, class Block, bool IsGeneral>
class QueryStrip : public Strip<Block, false, IsGeneral> {
 public:
  using Base = Strip<Block, false, IsGeneral>;

  EXACT_INLINE QueryStrip(const FastAttentionJob& job, const Block& block)
      : Base(job, block, Unit::group_of(block)), job(job), block(block), unit(job, block) {}

  const FastAttentionJob& job;
  const Block block;
  Unit unit;
  const char* queries = nullptr;
  Span keys{};
  float to_bits[2] = {};
  fast::Tops tops[2];

  EXACT_INLINE fast::QueryFacts& facts(int which) const {
    const Span own = Base::nth(this->first_of(job.query_facts, false), this->tile());
    return reinterpret_cast<fast::QueryFacts*>(const_cast<char*>(own.data))[this->row(which)];
  }

  EXACT_INLINE Span own_sheets(const TileRecords& records) const {
    return Base::nth(this->first_of(records, false), this->first_tile);
  }

  EXACT_INLINE void start(const char* held_queries) {
    queries = held_queries, keys = this->first_of(job.keys, true);
    for (int which = 0; which < 2; ++which)
      to_bits[which] = this->line(which) < this->lines() ? facts(which).to_bits : 0;
  }

  EXACT_INLINE uint32_t to_scores(Products& p, int tile) const {
    return this->score(p, tile, [&](int i) EXACT_LAMBDA { return to_bits[row_in_thread(i)]; });
  }

  EXACT_INLINE void find_scores(Products& z, int tile, const char* of_keys) {
    unit.multiply(z, queries, of_keys, job.sheets()), unit.finish(z);
    to_scores(z, tile);
  }

  EXACT_INLINE void raise_tops(const Products& z) {
    float highest[2] = {-INFINITY, -INFINITY};
    EXACT_UNROLL
    for (int i = 0; i < 32; ++i)
      highest[row_in_thread(i)] = larger_or_nan(highest[row_in_thread(i)], z[i]);
    tops[0].raise(highest[0]), tops[1].raise(highest[1]);
  }

  EXACT_INLINE float weight(const Products& z, int i) const {
    return fast::weight_of(z[i], tops[row_in_thread(i)].score);
  }
};

// Sums of 16 biased weights for each of a thread's rows.
struct RowTotals {
  uint32_t of_tile[2] = {};
  Added<int64_t> all[2];

  EXACT_INLINE void add(int i, float weight) {
    of_tile[row_in_thread(i)] += fast::biased_weight(weight);
  }
  EXACT_INLINE void end_tile() {
    for (int which = 0; which < 2; ++which)
      all[which].value += of_tile[which] - 16 * fast::kWeightBits, of_tile[which] = 0;
  }
};

}  // namespace exact::gpu
