// How the blocks of a kernel share out a batch of products.
#pragma once

#include <stdexcept>

#include "../../layout/products.h"
#include "../team.h"

namespace exact::gpu {

inline constexpr int kTileSide = 64;  // of the general kernel

// What one block works on: a tile of results, and all of their terms or a part.
struct Work {
  Product product;
  Bounded* partials = nullptr;  // where a part's estimates go
  int64_t pitch = 0;            // of those
  int64_t first_result = 0;     // counted through the whole batch
  Gather gather = {};
};

struct ProductJob {
  static constexpr int kMostLoops = 3;
  static constexpr uint32_t kBand = 16;

  Product first;
  BatchLoop loops[kMostLoops];
  int64_t batch;
  // Whether packs of this many bytes are aligned and adjacent in each factor, and in `out`.
  int factor_alignment[2], out_alignment;

  ProductHints hints;
  Gather gather;

  uint32_t tile_rows, tile_columns, down, across;
  uint32_t parts = 1;
  int64_t terms_of_part;
  Bounded* partials = nullptr;         // by part, product, row and column
  const uint8_t* is_wanted = nullptr;  // for each block, if not all are

  ProductJob(const Product& product, const BatchLoop* given, int count)
      : first(product), batch(1), terms_of_part(product.terms) {
    uint64_t a = 0, b = 0, out = 0;
    for (int d = 0; d < kMostLoops; ++d) {
      loops[d] = d < count ? given[d] : BatchLoop{1, 0, 0, 0, 0};
      batch *= loops[d].size, a |= loops[d].a, b |= loops[d].b, out |= loops[d].out;
    }
    factor_alignment[0] = alignment(first.a, a), factor_alignment[1] = alignment(first.b, b);
    out_alignment = first.out.step_stride == 1 ? alignment(first.out, out) : 0;
  }

  void set_tile(int rows, int columns) {
    if (batch * ceil_div(first.rows, rows) * ceil_div(first.columns, columns) > INT32_MAX)
      throw std::runtime_error("the batch is too large for one launch");
    down = ceil_div(first.rows, tile_rows = rows);
    across = ceil_div(first.columns, tile_columns = columns);
  }

  // Cuts the terms into at most `count` parts, at multiples of `unit`.
  void set_parts(int64_t count, int unit) {
    terms_of_part = std::max<int64_t>(ceil_div(ceil_div(first.terms, count), unit), 1) * unit;
    parts = std::max<int64_t>(ceil_div(first.terms, terms_of_part), 1);
  }

  int64_t blocks() const { return batch * down * across * parts; }
  EXACT_INLINE int64_t results() const { return batch * first.rows * first.columns; }

  // The inverse of `work`, within a product that is whole and has no ranges.
  EXACT_INLINE uint32_t block_at(uint32_t own_down, uint32_t own_across) const {
    const uint32_t band = own_down / kBand * kBand;
    return band * across + own_across * lesser(kBand, down - band) + own_down - band;
  }

  EXACT_INLINE Work work(uint32_t index) const {
    const auto take = [&](uint32_t size) EXACT_LAMBDA {
      const uint32_t own = size == 1 ? 0 : index % size;
      if (size != 1) index /= size;
      return int64_t(own);
    };
    if (hints.ranges) {  // the tiles with the most terms go first
      const uint32_t others = batch * parts, tiles = down * across, turn = index / others;
      index = index % others * tiles + (hints.grow ? tiles - 1 - turn : turn);
    }
    // Bands of rows, so that the blocks that run at one time share their factors in the cache.
    const uint32_t tile = take(down * across), band = tile / across / kBand * kBand;
    const uint32_t height = lesser(kBand, down - band), rest = tile - band * across;
    const uint32_t own_down = band + rest % height, own_across = rest / height;
    const int64_t row = int64_t(own_down) * tile_rows, column = int64_t(own_across) * tile_columns;
    const int64_t part = take(parts);
    int64_t skipped = part * terms_of_part, end = lesser(first.terms, skipped + terms_of_part);
    const int64_t first_result = (index * first.rows + row) * first.columns + column;
    Work work{first.part(row, tile_rows, column, tile_columns),
              partials ? partials + part * results() + first_result : nullptr, first.columns,
              first_result};
    Product& own = work.product;
    int64_t of_range = row / ProductHints::kRows;
    EXACT_UNROLL
    for (int d = 0; d < kMostLoops; ++d) {
      if (index == 0) continue;
      const int64_t count = take(loops[d].size);
      own.advance(loops[d], count), of_range += count * hints.strides[d];
    }
    if (hints.ranges) {
      Range range = hints.ranges[of_range];
      range.first -= hints.origin;
      if (!hints.are_columns) {
        skipped = skipped > range.first ? skipped : range.first, end = lesser(end, range.end());
      } else if (!range.has(column)) {
        end = 0;
      }
    }
    own.a.data = own.a.at(0, skipped), own.b.data = own.b.at(0, skipped);
    work.gather = gather.from(row, skipped);
    own.terms = end > skipped ? end - skipped : 0;
    return work;
  }

 private:
  static int alignment(const Matrix& matrix, uint64_t strides) {
    if (matrix.step_stride != 1 && matrix.line_stride != 1) return 0;
    strides |= matrix.is_along_memory() ? matrix.line_stride : matrix.step_stride;
    const uint64_t bytes = strides * matrix.element_bytes | uintptr_t(matrix.data) | kPackBytes;
    return bytes & -bytes;
  }
};

// Calls visit(job). Loops beyond those that a job takes run here.
template <class Visitor>
void for_each_job(const ProductPlan& plan, int most_loops, Visitor visit) {
  const int count = std::min<int>(plan.batch.size(), most_loops);
  for (int64_t index = 0; index < plan.batch_size();) {
    ProductJob job(plan[index], plan.batch.data(), count);
    job.gather = plan.gather;
    visit(job);
    index += job.batch;
  }
}

}  // namespace exact::gpu
