// The fast product on a GPU. One pass rounds the factors into panels, and scales each line so that
// its largest quantum is 1. A matrix unit then multiplies the panels, a tile at a time.
#pragma once

#include "../../layout/fast_products.h"
#include "../team.h"

namespace exact::gpu {

using fast::kSegment;

// A panel is one segment of 128 lines, laid out as Hopper's tensor cores read it: two halves of 64
// terms, in which each line's chunks of 8 terms are swizzled. Lines beyond a factor's last are
// never written, and reach only results that are never stored.
struct Panel {
  static constexpr uint32_t kLines = 128, kChunks = 16, kBytes = kLines * kSegment * 2;
  using Chunk = Pack<uint32_t, 4>;

  // Tensor cores give a thread two columns of every 8. In this order, those are 8 adjacent ones.
  // It is its own inverse.
  static EXACT_INLINE uint32_t place_of_column(uint32_t line) {
    return (line & ~30u) | (line & 6) << 2 | (line & 24) >> 2;
  }

  static EXACT_INLINE uint32_t offset(uint32_t place, uint32_t chunk) {
    return chunk / 8 * (kBytes / 2) + place * 128 + (chunk ^ place) % 8 * 16;
  }
};

// To global memory, which the compiler cannot tell of a pointer that was kept in shared memory.
EXACT_INLINE void store_chunk(char* to, Panel::Chunk chunk) {
#ifdef __CUDA_ARCH__
  __builtin_assume(__isGlobal(to));
#endif
  *reinterpret_cast<Panel::Chunk*>(to) = chunk;
}

// The scratch memory of a factor.
struct Rounded {
  char* panels = nullptr;      // by 128 lines, then by segment
  int16_t* quanta = nullptr;   // 128 for each panel, if the kernel rounds the factor itself
  int32_t* largest = nullptr;  // each line's largest quantum
};

// A product of the job, and its place in the scratch memory.
struct Piece {
  Product product;
  int64_t first_panel[2], first_line[2];
};

// A tile of results.
struct Work {
  Product product;
  int64_t first_panel[2];
  const int32_t* largest[2];
  int32_t index, first_column, first_segment, segments;
  uint32_t first_place;    // of its rows in their panel
  const int64_t* carried;  // the sums of earlier terms, if any
};

struct FastJob {
  struct Place {
    int32_t index;  // of the product
    int64_t line;
  };

  Product first;
  BatchLoop loop;
  Groups groups;
  Rounded factors[2];
  // Several blocks may share a tile's segments. Each then stores its sums as int32, in `planes`.
  int32_t parts = 1, segments_of_part = INT32_MAX;
  int32_t* planes = nullptr;
  const int64_t* carried = nullptr;  // for each result

  // Every unit is a power of two.
  static EXACT_INLINE int64_t whole_units(int64_t lines, uint32_t unit) {
    return lines >> (63 - leading_zeros(unit));
  }
  static EXACT_INLINE int64_t count_of(int64_t lines, uint32_t unit) {
    return whole_units(lines + unit - 1, unit);
  }

  // The distance between the panels of two runs of 128 lines. Each group starts a new panel.
  EXACT_INLINE int64_t pitch() const {
    return fast::segments_in(first.terms) + (groups.cut_terms ? groups.count : 0);
  }

  // Whether all the products have this factor in common.
  EXACT_INLINE bool shares(int side) const {
    return !groups.ends && (side == 0 ? loop.a : loop.b) == 0;
  }

  // A slot is a run of `unit` lines of one product. The host does not know the groups' sizes, so
  // it counts a few slots too many, which are then empty.
  EXACT_INLINE int64_t slots(int side, uint32_t unit, int64_t products) const {
    if (side == 0 && groups.cut_rows())
      return lesser(first.rows, whole_units(first.rows, unit) + groups.count + 1);
    return products * count_of(lines_of(first, side), unit);
  }

  EXACT_INLINE Place place_of(uint32_t slot, int side, uint32_t unit) const {
    if (side != 0 || !groups.cut_rows()) {
      const uint32_t each = count_of(lines_of(first, side), unit);
      return {int32_t(slot / each), int64_t(slot % each) * unit};
    }
    const bool is_by_row = slots(0, unit, 0) == first.rows;
    const auto first_slot = [&](int32_t group) -> uint32_t {
      const uint32_t start = groups.start(group, first.rows);
      return is_by_row ? start : whole_units(start, unit) + group;
    };
    int32_t low = 0;
    for (int32_t high = groups.count; low < high;) {
      const int32_t middle = low + (high - low + 1) / 2;
      if (first_slot(middle) <= slot) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    const int64_t offset = uint32_t(slot - first_slot(low));
    return {low, !is_by_row ? offset * unit : (offset & (unit - 1)) == 0 ? offset : first.rows};
  }

  // How many runs of 128 lines a factor's largest quanta take.
  EXACT_INLINE int64_t runs(int side) const {
    if (side == 0 && groups.cut_rows()) return first.rows / Panel::kLines + groups.count + 1;
    return (shares(side) ? 1 : loop.size) * count_of(lines_of(first, side), Panel::kLines);
  }

  EXACT_INLINE int64_t panels(int side) const {
    return pitch() * (groups.cut_terms ? runs(side) / loop.size : runs(side));
  }

  EXACT_INLINE Piece piece(int32_t index) const {
    Piece piece{nth_product(first, loop, groups, index), {}, {}};
    EXACT_UNROLL
    for (int side = 0; side < 2; ++side) {
      int64_t run = shares(side) ? 0 : index * count_of(lines_of(first, side), Panel::kLines);
      if (side == 0 && groups.cut_rows())
        run = groups.start(index, first.rows) / Panel::kLines + index;
      piece.first_line[side] = run * Panel::kLines;
      piece.first_panel[side] =
          groups.cut_terms ? groups.start(index, first.terms) / kSegment + index : run * pitch();
    }
    return piece;
  }

  // The tile's rows or columns may come to 0 or less.
  EXACT_INLINE Work work(Place place, int rows, int64_t column, int columns, int32_t part) const {
    const Piece own = piece(place.index);
    const int64_t skipped = int64_t(part) * segments_of_part;
    Work work;
    work.index = place.index, work.first_column = column, work.first_segment = skipped;
    work.first_place = place.line % Panel::kLines;
    work.product = own.product.part(place.line, rows, column, columns);
    work.segments = lesser(fast::segments_in(own.product.terms) - skipped, segments_of_part);
    EXACT_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int64_t line = side == 0 ? place.line : column;
      work.first_panel[side] = own.first_panel[side] + line / Panel::kLines * pitch() + skipped;
      work.largest[side] = factors[side].largest + own.first_line[side] + line;
    }
    const int64_t result = (place.index * first.rows + place.line) * first.columns + column;
    work.carried = carried && !planes ? carried + result : nullptr;
    if (planes) {
      work.product.out = {reinterpret_cast<char*>(planes + part * results() + result), DType::int32,
                          4, first.columns, 1};
    }
    return work;
  }

  EXACT_INLINE int64_t results() const { return loop.size * first.rows * first.columns; }

  EXACT_INLINE const char* panel(int side, int64_t index) const {
    return factors[side].panels + index * Panel::kBytes;
  }
};

// The tiles of a launch. Those that run at one time form a band, and share factors in the cache.
struct TileJob {
  static constexpr uint32_t kBandRows = 2048;

  FastJob job;
  uint32_t down, across;
  // Where groups cut the rows, the slots that are not empty. Their count follows the last that
  // there could be.
  FastJob::Place* places = nullptr;

  TileJob(const FastJob& job, int rows, int columns)
      : job(job),
        down(job.slots(0, rows, job.loop.size)),
        across(FastJob::count_of(job.first.columns, columns)) {}

  EXACT_INLINE uint32_t tiles() const { return down * across * job.parts; }

  // With `Sharers`, that many blocks take a tile's columns between them.
  template <int Rows, int Columns, int Sharers = 1>
  EXACT_INLINE Work work(uint32_t tile, uint32_t sharer = 0, uint32_t listed = 0) const {
    constexpr uint32_t kBand = kBandRows / Rows, kOwn = Columns / Sharers;
    const uint32_t slots = listed ? listed : down;
    const uint32_t part = tile / (slots * across), index = tile % (slots * across);
    const uint32_t band = index / across / kBand * kBand, rest = index - band * across;
    const uint32_t height = lesser(kBand, slots - band), slot = band + rest % height;
    const int64_t column = int64_t(rest / height) * Columns + sharer * kOwn;
    return job.work(listed ? places[slot] : job.place_of(slot, 0, Rows), Rows, column, kOwn, part);
  }
};

}  // namespace exact::gpu
