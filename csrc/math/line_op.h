// The ops that work along lines of a tensor. A line is the set of elements that an op combines: a
// row, a column, or a slice along any other set of dimensions.
#pragma once

#include "dtype.h"

// For a lambda that must become part of its caller's loop.
#define EXACT_LAMBDA __attribute__((always_inline))

namespace exact {

enum class LineOp : uint8_t {
  // The sums.
  sum,  // or mean
  cumsum,
  index_add,
  weight_gradient,  // of a norm: the sum over rows of the gradient times the normalised x
  // The row-wise formulas.
  softmax,
  log_softmax,
  rms_norm,
  layer_norm,
  softmax_backward,
  log_softmax_backward,
  rms_norm_backward,
  layer_norm_backward,
  attention_weights,
  attention_shares,
  attention_slopes,
};

inline bool is_row_wise(LineOp op) { return op >= LineOp::softmax; }

// The mean of one row of a norm, and the factor that normalises the row.
struct alignas(8) Statistics {
  float mean, scale;

  EXACT_INLINE float normalised(float x) const { return (x - mean) * scale; }
};

// Calls visit(T{}) for a float16, bfloat16 or float32 dtype.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // the visitor may be for the host alone
#endif
template <class Visitor>
EXACT_INLINE void visit_short_float(DType dtype, Visitor visit) {
  if (dtype == DType::float16) return visit(Half{});
  if (dtype == DType::bfloat16) return visit(BFloat16{});
  visit(float{});
}

template <class Visitor>
void visit_float(DType dtype, Visitor visit) {
  dtype == DType::float64 ? visit(double{}) : visit_short_float(dtype, visit);
}

}  // namespace exact
