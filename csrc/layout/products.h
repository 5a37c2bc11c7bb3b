// A call of matmul or linear, as a batch of matrix products.
#pragma once

#include <functional>
#include <vector>

#include "../math/line_op.h"
#include "../math/products/repair.h"
#include "range.h"
#include "view.h"

namespace exact {

// Of a factor, a line is what one result needs, and is a row of a or a column of b; the steps go
// through its terms. Of the result and the bias, a line is a row.
struct Matrix {
  char* data = nullptr;
  DType dtype = DType::float32;
  int64_t element_bytes = 4;
  int64_t line_stride = 0, step_stride = 0;  // in elements

  EXACT_INLINE char* at(int64_t line, int64_t step) const {
    return data + (line * line_stride + step * step_stride) * element_bytes;
  }

  EXACT_INLINE float widened(uint32_t bits) const {
    if (dtype == DType::float16) return widen(Half{uint16_t(bits)});
    return bit_cast<float>(dtype == DType::float32 ? bits : bits << 16);
  }

  EXACT_INLINE float read(int64_t line, int64_t step) const {
    const char* from = at(line, step);
    return dtype == DType::float32 ? *reinterpret_cast<const float*>(from)
                                   : widened(reinterpret_cast<const Half*>(from)->bits);
  }

  // Whether neighbours in memory belong to one line, or at least not to different ones.
  EXACT_INLINE bool is_along_memory() const { return step_stride == 1 || line_stride != 1; }
};

// Where the elements of `a` lie if strides cannot say, as for a convolution's windows. Its own
// strides are then 0, and `b` has its dtype and lies along memory if it does. Along memory, it has
// aligned quads of adjacent elements.
struct Gather {
  // An element's quad is the sum of its line's entry and its step's. Each table has readable
  // entries up to a multiple of this.
  static constexpr int kPadding = 64;

  const int32_t *lines = nullptr, *steps = nullptr;
  bool is_along_memory = true;
  uint8_t first_in_quad = 0;  // which is 0 for a kernel that copies whole quads

  // In elements.
  EXACT_INLINE int64_t offset(int64_t line, int64_t step) const {
    return 4 * int64_t(lines[line] + steps[step]) + in_quad(line, step);
  }

  EXACT_INLINE uint8_t in_quad(int64_t line, int64_t step) const {
    return (first_in_quad + (is_along_memory ? step : line)) & 3;
  }

  EXACT_INLINE Gather from(int64_t line, int64_t step) const {
    return lines ? Gather{lines + line, steps + step, is_along_memory, in_quad(line, step)} : *this;
  }
};

// One loop of a batch. The strides count elements.
struct BatchLoop {
  int64_t size, a, b, bias, out;
};

struct Product {
  Matrix a, b, bias, out;  // the bias may have no data; a float64 `out` takes a Bounded for each
  int64_t rows, columns, terms;
  Hiding hiding;

  EXACT_INLINE bool is_unrounded() const { return out.dtype == DType::float64; }

  EXACT_INLINE void advance(const BatchLoop& loop, int64_t count) {
    a.data += count * loop.a * a.element_bytes;
    b.data += count * loop.b * b.element_bytes;
    bias.data += count * loop.bias * bias.element_bytes;
    out.data += count * loop.out * out.element_bytes;
  }

  // Some of the results.
  EXACT_INLINE Product part(int64_t row, int64_t most_rows, int64_t column,
                            int64_t most_columns) const {
    Product part = *this;
    part.a.data = a.at(row, 0), part.b.data = b.at(column, 0);
    part.bias.data = bias.at(row, column), part.out.data = out.at(row, column);
    part.rows = lesser(most_rows, rows - row),
    part.columns = lesser(most_columns, columns - column);
    return part;
  }

  void transpose();
};

// What a GPU may use to save work on a product.
struct ProductHints {
  static constexpr int kRows = 64;

  // For each 64 rows: the terms outside its range count as absent, and are not read. Or else the
  // results outside it are not wanted.
  const Range* ranges = nullptr;
  int64_t strides[3] = {};  // for each loop of the batch
  int32_t origin = 0;       // where the product's own terms or columns begin
  bool are_columns = false;
  bool grow = false;  // whether later rows tend to have more

  // Float32 results that end up in 16 bits need only be near enough to give the same ones. They
  // are first multiplied by `factor`, or divided by it and by their row's total.
  DType ending = DType::float32;
  float factor = 1;
  const float* totals = nullptr;  // every other float, for dense rows from `first_row` on
  const char* first_row = nullptr;
  int64_t row_bytes = 0;

  EXACT_INLINE bool settles(Bounded sum, const char* result) const {
    const double own =
        totals ? 1 / double(totals[(result - first_row) / row_bytes * 2] * factor) : factor;
    return ending == DType::float16 ? sum.is_settled_for<Half>(own)
                                    : sum.is_settled_for<BFloat16>(own);
  }
};

struct ProductPlan {
  Product first;
  std::vector<BatchLoop> batch;  // innermost first

  // Memory on the operands' device, which the call may use until its kernels have run.
  std::function<char*(int64_t bytes)> scratch;
  Gather gather = {};

  int64_t batch_size() const;
  Product operator[](int64_t index) const;

  // Merges loops, into the rows and columns too. A product with few columns is turned over, and so
  // is one whose results lie across memory.
  void simplify();
};

}  // namespace exact
