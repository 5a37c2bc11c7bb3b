// Cuts a plan into two-dimensional tiles, and walks a range of them.
#pragma once

#include <algorithm>
#include <numeric>

#include "kernels.h"

namespace exact::cpu {

struct Tile {
  Patch patches[1 + kMaxInputs];  // `out`, then the inputs
};

class Tiling {
 public:
  // `staged`: whether some operand has to pass through a buffer element by element.
  Tiling(const Plan& plan, bool staged) : plan_(plan) {
    const Shape& shape = plan.shape;
    const int64_t length = shape.sizes[0];
    const int transposed = transposed_dimension(plan);
    std::fill_n(extents_, shape.rank, 1);
    if (transposed != 0) {
      row_dimension_ = transposed;
      extents_[0] = std::min(
          length,
          std::max(kTransposedSide, kStagedTile / shape.sizes[transposed] / kChunk * kChunk));
      extents_[transposed] = kBufferElements / extents_[0];
    } else {
      // Tiles of two tiny dimensions would be all overhead.
      while (length * shape.sizes[row_dimension_] < kChunk && row_dimension_ + 1 < shape.rank &&
             shape.sizes[row_dimension_ + 1] >= shape.sizes[row_dimension_]) {
        ++row_dimension_;
      }
      const int64_t elements = staged || is_packed(length) ? kStagedTile : kDirectTile;
      extents_[0] = std::min(length, elements);
      extents_[row_dimension_] = elements / extents_[0];
    }
    // Whole chunks let packed rows use dense operands in place.
    int64_t& rows = extents_[row_dimension_];
    const int64_t step = kChunk / std::gcd<int64_t>(extents_[0], kChunk);
    if (is_packed(extents_[0]) && step * extents_[0] <= kBufferElements) {
      rows = std::max(rows / step * step, step);
    }
    for (int d = 0; d < shape.rank; ++d)
      count_ *= counts_[d] = (shape.sizes[d] - 1) / extents_[d] + 1;
  }

  static bool is_packed(int64_t columns) {
    return columns < kMinDirectRow && columns % kChunk != 0;
  }

  int64_t count() const { return count_; }
  int64_t grain() const {
    return std::max<int64_t>(1, kGrain * double(count_) / plan_.shape.count());
  }

  template <class Visitor>
  void walk(int64_t begin, int64_t end, Visitor visit) const {
    const Shape& shape = plan_.shape;
    int64_t index[kMaxRank], rest = begin;
    for (int d = 0; d < shape.rank; ++d) {
      index[d] = rest % counts_[d] * extents_[d];
      rest /= counts_[d];
    }
    for (int64_t t = begin; t < end; ++t) {
      visit(tile_at(index));
      for (int d = 0; d < shape.rank && (index[d] += extents_[d]) >= shape.sizes[d]; ++d)
        index[d] = 0;
    }
  }

 private:
  Tile tile_at(const int64_t* index) const {
    const Shape& shape = plan_.shape;
    const auto extent = [&](int d) { return std::min(extents_[d], shape.sizes[d] - index[d]); };
    Tile tile;
    for (int k = 0; k <= plan_.arity; ++k) {
      const Operand& operand = plan_.operands[k];
      int64_t offset = 0;
      for (int d = 0; d < shape.rank; ++d) offset += index[d] * operand.strides[d];
      tile.patches[k] = {operand.data + offset * size_of(operand.dtype), extent(0),
                         extent(row_dimension_), operand.strides[0],
                         operand.strides[row_dimension_]};
    }
    return tile;
  }

  const Plan& plan_;
  int row_dimension_ = 1;
  int64_t extents_[kMaxRank];  // of a whole tile
  int64_t counts_[kMaxRank];   // tiles along each dimension
  int64_t count_ = 1;
};

}  // namespace exact::cpu
