// Which tiles of scores a mask hides, worked out on the operands' device.
//
// The structs with an operator() are *steps*. A back end's each(step, rows, columns) calls one for
// every row and column, in any order.
#pragma once

#include "plan.h"

namespace exact {

class Visibility {
 public:
  static constexpr int kSide = 64;
  // Of some entries of the mask: one of them shows its key, and one is not zero or True.
  enum Flag : uint8_t { kShows = 1, kIsMixed = 2 };

  Visibility() = default;

  // Without a mask there are no flags.
  template <class Backend>
  Visibility(const AttentionPlan& plan, Backend& backend) {
    const Attention& call = plan.call;
    const Heads& mask = call.mask;
    if (!mask) return;
    sequences = mask.batch_stride ? call.batch : 1, heads = mask.head_stride ? call.heads : 1;
    down_ = mask.first.line_stride ? runs_in(call.queries.lines, kSide) : 1;
    across_ = runs_in(call.keys.lines, kSide);
    const int64_t rows = int64_t(sequences) * heads * down_;
    of_keys_ = plan.allocate<uint8_t>(rows * across_ * (kSide + 1));
    of_tiles_ = of_keys_ + rows * across_ * kSide;
    backend.each(ReadMask<>{call, *this}, rows, across_ * kSide);
    backend.each(JoinKeys<>{*this}, rows, across_);
  }

  // Those that the mask tells apart.
  int32_t sequences = 1, heads = 1;

  EXACT_INLINE explicit operator bool() const { return of_tiles_ != nullptr; }

  EXACT_INLINE int64_t mask_of(int sequence, int head) const {
    return int64_t(sequences > 1 ? sequence : 0) * heads + (heads > 1 ? head : 0);
  }

  // A key tile's flags are 1 further on, and a query tile's `pitch`.
  EXACT_INLINE const uint8_t* of_tiles(int64_t mask) const {
    return of_tiles_ + mask * down_ * across_;
  }
  EXACT_INLINE int64_t pitch() const { return down_ > 1 ? across_ : 0; }

  // By some query of those tiles that this thread takes: `first`, and then every `step`th.
  EXACT_INLINE bool is_shown(int64_t mask, int key, int first = 0, int step = 1) const {
    uint32_t flags = 0;
    for (int tile = first; tile < down_; tile += step)
      flags |= of_keys_[(mask * down_ + tile) * across_ * kSide + key];
    return flags & kShows;
  }

  template <class Own = Visibility>
  struct ReadMask {
    Attention call;
    Own own;

    EXACT_INLINE void operator()(int64_t row, int key) const {
      const uint32_t index = row / own.down_, tile = row % own.down_;
      const Matrix mask = call.mask.of(index / own.heads, index % own.heads);
      Range queries = call.queries_that_see(call.sequence(0), {key, 1});
      queries = queries.within(mask.line_stride ? Range{int(tile) * kSide, kSide}
                                                : Range{queries.first, 1});
      uint32_t flags = 0;
      const auto read = [&](auto entry, uint32_t hidden, uint32_t ignored) EXACT_LAMBDA {
        const auto* from = reinterpret_cast<const decltype(entry)*>(mask.at(queries.first, key));
        for (int i = 0; i < queries.count; ++i) {
          const uint32_t bits = from[i * mask.line_stride];
          const bool is_plain = hidden ? (bits & ~ignored) == 0 : bits != 0;
          flags |= (bits != hidden ? kShows : 0) | (is_plain ? 0 : kIsMixed);
        }
      };
      if (mask.element_bytes == 1) read(uint8_t(), 0, 0);
      if (mask.element_bytes == 4) read(uint32_t(), 0xff800000, 0x80000000);
      if (mask.element_bytes == 2)
        read(uint16_t(), mask.dtype == DType::float16 ? 0xfc00 : 0xff80, 0x8000);
      own.of_keys_[row * own.across_ * kSide + key] = flags;
    }
  };

  template <class Own = Visibility>
  struct JoinKeys {
    Own own;

    EXACT_INLINE void operator()(int64_t row, int column) const {
      const int64_t tile = row * own.across_ + column;
      uint32_t flags = 0;
      for (int key = 0; key < kSide; ++key) flags |= own.of_keys_[tile * kSide + key];
      own.of_tiles_[tile] = flags;
    }
  };

 private:
  int32_t down_ = 1, across_ = 0;
  uint8_t *of_keys_ = nullptr, *of_tiles_ = nullptr;
};

// For strips of `side` keys, the queries from the first strip that sees one of them to the last.
// For strips of queries, the keys from the first strip whose range has them to the last. So what
// is worked out for the queries' ranges holds all that the keys' ranges read.
struct Strips {
  Visibility visibility;
  int32_t side = 0;  // a multiple of the tiles' side
  int32_t down = 0, across = 0;
  Range *of_queries = nullptr, *of_keys = nullptr;  // by mask and strip; null if all is seen

  Strips() = default;

  template <class Backend>
  Strips(const AttentionPlan& plan, Backend& backend, int32_t side)
      : visibility(plan, backend),
        side(side),
        down(runs_in(plan.call.queries.lines, side)),
        across(runs_in(plan.call.keys.lines, side)) {
    if (!visibility && !plan.call.is_causal) return;
    const int64_t masks = int64_t(visibility.sequences) * visibility.heads;
    of_queries = plan.allocate<Range>(masks * (down + across)), of_keys = of_queries + masks * down;
    backend.each(FindQueries<>{plan.call, *this}, masks, across);
    backend.each(FindKeys<>{plan.call, *this}, masks, down);
  }

  EXACT_INLINE Range lines_of(Range strips, int lines) const {
    return Range{strips.first * side, strips.count * side}.within({0, lines});
  }

  template <class Own = Strips>
  struct FindQueries {
    Attention call;
    Own own;

    EXACT_INLINE void operator()(int64_t mask, int strip) const {
      constexpr int kSide = Visibility::kSide;
      const Range keys = own.lines_of({strip, 1}, call.keys.lines), columns = keys.runs(kSide);
      Range tiles = call.queries_that_see(call.sequence(0), keys).runs(kSide);
      const auto is_hidden = [&](int tile) EXACT_LAMBDA {
        const uint8_t* row = own.visibility.of_tiles(mask) + tile * own.visibility.pitch();
        uint32_t flags = 0;
        for (int column = columns.first; column < columns.end(); ++column) flags |= row[column];
        return !(flags & Visibility::kShows);
      };
      while (own.visibility && tiles.count && is_hidden(tiles.first)) ++tiles.first, --tiles.count;
      while (own.visibility && tiles.count && is_hidden(tiles.end() - 1)) --tiles.count;
      own.of_keys[mask * own.across + strip] =
          own.lines_of(tiles.runs(own.side / kSide), call.queries.lines);
    }
  };

  template <class Own = Strips>
  struct FindKeys {
    Attention call;
    Own own;

    EXACT_INLINE void operator()(int64_t mask, int strip) const {
      const Range queries = own.lines_of({strip, 1}, call.queries.lines);
      Range strips = call.keys_seen_by(call.sequence(0), queries).runs(own.side);
      const auto is_hidden = [&](int other) EXACT_LAMBDA {
        return !own.of_keys[mask * own.across + other].has(queries.first);
      };
      while (strips.count && is_hidden(strips.first)) ++strips.first, --strips.count;
      while (strips.count && is_hidden(strips.end() - 1)) --strips.count;
      own.of_queries[mask * own.down + strip] = own.lines_of(strips, call.keys.lines);
    }
  };
};

}  // namespace exact
