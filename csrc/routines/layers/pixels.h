// Dense images of (slab, depth, height, width, column). The columns are the channels if those come
// last, and else each channel is a slab. A member has one place in a few columns, or in a few
// slabs.
#pragma once

#include "../any_float.h"

namespace exact::routines {

template <int Count>
struct Pixels {
  int64_t slabs, columns;
  int64_t from[3], to[3];  // the sides of the operand, and of the result

  EXACT_INLINE bool is_by_slab() const { return 2 * columns <= Count && slabs > columns; }
  EXACT_INLINE int64_t across() const { return is_by_slab() ? columns : runs_of(columns, Count); }
  int64_t members() const {
    return across() * to[0] * to[1] * to[2] * (is_by_slab() ? runs_of(slabs, Count) : slabs);
  }

  struct Member {
    int32_t at[3];
    AnyFloats::Patch source, result;  // the first is at the operand's first place
  };

  EXACT_INLINE Member member(uint64_t index) const {
    Member own;
    const bool by_slab = is_by_slab();
    const int64_t column = take_digit(index, across()) * (by_slab ? 1 : Count);
    EXACT_UNROLL
    for (int d = 2; d >= 0; --d) own.at[d] = take_digit(index, to[d]);
    const int64_t slab = index * (by_slab ? Count : 1);
    const int count = lesser(Count, by_slab ? slabs - slab : columns - column);
    const auto patch = [&](const int64_t* sides, int64_t place) EXACT_LAMBDA {
      const int64_t size = sides[0] * sides[1] * sides[2] * columns;
      return AnyFloats::Patch{slab * size + place * columns + column, count, 1, 0,
                              by_slab ? size : 1};
    };
    own.source = patch(from, 0);
    own.result = patch(to, (own.at[0] * to[1] + own.at[1]) * to[2] + own.at[2]);
    return own;
  }

  EXACT_INLINE AnyFloats::Patch source(const Member& own, int64_t place) const {
    AnyFloats::Patch patch = own.source;
    patch.first += place * columns;
    return patch;
  }
};

template <int Count>
Pixels<Count> pixels_of(const View& from, const View& to) {
  const int64_t *a = from.sizes, *b = to.sizes;
  require(std::max({a[1], a[2], a[3], b[1], b[2], b[3]}) < 1 << 30,
          "a side must have fewer than 2^30 places");
  return {a[0], a[4], {a[1], a[2], a[3]}, {b[1], b[2], b[3]}};
}

}  // namespace exact::routines
