// A call of the fast product, whose formula is in math/fast_product.h.
#pragma once

#include "../math/fast_product.h"
#include "products.h"

namespace exact {

// The offsets of a grouped product, which are on its device. They cut a's rows, or the terms.
struct Groups {
  const int32_t* ends = nullptr;
  int64_t stride = 1, length = 0;  // of what they cut
  int32_t count = 0;
  bool cut_terms = false;
  int64_t skipped_rows = 0;  // where a launch takes only some of the rows

  EXACT_INLINE bool cut_rows() const { return ends && !cut_terms; }
  EXACT_INLINE int64_t end(int64_t group) const { return group < 0 ? 0 : ends[group * stride]; }

  // Within [0, limit] whatever the offsets are. The rows after the last group form one more.
  EXACT_INLINE int64_t start(int32_t group, int64_t limit) const {
    const int64_t start = group > count ? limit : end(group - 1) - skipped_rows;
    return start < 0 ? 0 : lesser(start, limit);
  }
};

// With groups, `batch` is one loop over them. An int64 `out` takes the sums of step 4.
struct FastPlan : ProductPlan {
  Groups groups;
  // The largest quantum of each line of a and of b, where other ranks hold more of those lines.
  int32_t* largest[2] = {};
  // Whether to write largest[0] and do no more. There are then no columns.
  bool only_measures = false;
};

// Product::a or b, and its count of lines.
EXACT_INLINE const Matrix& factor(const Product& product, int side) {
  return side == 0 ? product.a : product.b;
}
EXACT_INLINE int64_t lines_of(const Product& product, int side) {
  return side == 0 ? product.rows : product.columns;
}

// One product of a batch, or one group's. Rows after the last group have no terms.
EXACT_INLINE Product nth_product(const Product& first, const BatchLoop& loop, const Groups& groups,
                                 int32_t index) {
  Product product = first;
  if (index != 0 && (!groups.ends || index < groups.count)) product.advance(loop, index);
  if (!groups.ends) return product;
  const int64_t length = groups.cut_terms ? first.terms : first.rows;
  const int64_t start = groups.start(index, length), end = groups.start(index + 1, length);
  const int64_t size = end > start ? end - start : 0;
  if (groups.cut_terms) {
    product.a.data = product.a.at(0, start), product.b.data = product.b.at(0, start);
    product.terms = size;
    return product;
  }
  if (index == groups.count) product.terms = 0;
  return product.part(start, size, 0, first.columns);
}

EXACT_INLINE float read_bias(const Matrix& bias, int64_t row, int64_t column) {
  const char* from = bias.at(row, column);
  return bias.dtype == DType::float32 ? *reinterpret_cast<const float*>(from)
                                      : widen(*reinterpret_cast<const BFloat16*>(from));
}

// The rest of step 5, for a rounded total.
EXACT_INLINE void store_result(const Product& product, int64_t row, int64_t column, float total) {
  if (product.bias.data) total += read_bias(product.bias, row, column);
  char* out = product.out.at(row, column);
  if (product.out.dtype == DType::float32) {
    *reinterpret_cast<float*>(out) = narrow<float>(total);
  } else {
    *reinterpret_cast<BFloat16*>(out) = narrow<BFloat16>(total);
  }
}

}  // namespace exact
