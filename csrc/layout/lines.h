// A call of a sum or a row-wise op, described as a set of lines of equal length (math/line_op.h).
#pragma once

#include <functional>

#include "../math/line_op.h"
#include "view.h"

namespace exact {

// The operands of a plan. kSecond is a gradient, or the input of index_add, whose kX is the source.
enum Role { kOut, kX, kSecond, kStatistics, kWeight, kBias, kRoles };

// Nested loops, innermost first and as few as possible, but at least one.
struct Loops {
  // Operands that need more are copied first.
  static constexpr int kMostRank = 5;

  int rank = 0;
  int64_t sizes[kMaxRank];
  int64_t strides[kRoles][kMaxRank];  // in elements

  int64_t count() const {
    int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= sizes[d];
    return product;
  }

  int64_t offset(Role role, int64_t index) const {
    int64_t offset = 0;
    for (int d = 0; d < rank - 1 && index != 0; index /= sizes[d++])
      offset += index % sizes[d] * strides[role][d];
    return offset + index * strides[role][rank - 1];
  }
};

// Evenly spaced elements of an operand.
struct Strided {
  char* data;
  DType dtype;
  int64_t stride;

  char* operator[](int64_t i) const { return data + i * stride * size_of(dtype); }
  Strided from(int64_t i) const { return {(*this)[i], dtype, stride}; }
};

// A bit for each dimension.
using DimensionSet = uint64_t;

struct LinePlan {
  LineOp op;
  DType dtype;    // of kX and kSecond
  DType result;   // differs from `dtype` only for sum and weight_gradient
  DType weights;  // of kWeight and kBias: `dtype` or float32
  char* data[kRoles] = {};
  Loops across, along;  // from line to line, and within one

  int64_t divisor = 1;  // of a sum
  double number = 0;    // alpha or eps, in the compute type
  // For index_add. `along` has the source's length; `out` and the input have `rows` instead.
  View index{};
  int64_t rows = 0;

  // Memory on the operands' device, which the call may use until its kernels have run.
  std::function<char*(int64_t bytes)> scratch;

  // Whether neighbours in kX's memory belong to different lines, as in a sum of columns.
  bool is_across_memory() const;
  bool is_regular() const;

  // Both start at a position in a line. along_of continues through that line's innermost loop, and
  // across_of through the same position of the following lines.
  Strided along_of(Role role, int64_t line, int64_t position = 0) const {
    const DType own = role == kOut ? result : role >= kWeight ? weights : dtype;
    const int64_t offset = across.offset(role, line) + along.offset(role, position);
    return {data[role] + offset * size_of(own), own, along.strides[role][0]};
  }
  Strided across_of(Role role, int64_t line, int64_t position = 0) const {
    const Strided first = along_of(role, line, position);
    return {first.data, first.dtype, across.strides[role][0]};
  }
};

// Fills in the loops over kX's shape. strides[role] has an entry for each of its dimensions, or is
// null.
void plan_loops(LinePlan& plan, const View& x, DimensionSet along, const int64_t* const* strides);

}  // namespace exact
