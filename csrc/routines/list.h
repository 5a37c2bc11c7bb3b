// The routines by name, in groups that are compiled apart.
//
// A signature has a word for each operand and, after the arrow, for each result. Some results come
// in with values. A word is a dtype, a colon and a letter for each size. The dtype is d for
// float64, l for int64, i for int32 or b for bool. All that have f are float32 or float64 alike,
// and ? is any float dtype. A tensor must be contiguous, unless its word ends in *, or in + for a
// last stride of 1. If it ends in ?, any empty tensor stands for none. A dtype alone leaves the
// shape for the routine to check.
#pragma once

#include "call.h"

// X(name, signature, how many options)
#define EXACT_FUNCTION_ROUTINES(X)             \
  X(function, "?:n ?:n ?:n > ?:n", 0)          \
  X(sample, "?:n ?:n l:n > ?:n", 0)            \
  X(ctc_paths, "f:tbc* l:bs l:b l:b > d:n", 1) \
  X(ctc_gradient, "f:tbc* l:bs l:b l:b d:n f:b > f:tbc", 2)

#define EXACT_ARRAY_ROUTINES(X)                           \
  X(float64_product, "d:bmk* d:bkn* d:bmn* > d:bmn", 0)   \
  X(scattered_product, "l:be l:bs f:be f:bnc > ?:brc", 1) \
  X(solve_triangular, "f:bnn* > f:bnk+", 2)               \
  X(cholesky, "> d:bnn+ i:b", 0)                          \
  X(lu, "> d:bmn+ i:bk i:b", 0)                           \
  X(permutation, "i:bk > l:bm", 0)                        \
  X(reduce, "> d:bmn d:bkm d:bk d:bjn d:bj", 1)           \
  X(reflect, "d:bkm d:bk > d:bnm", 1)                     \
  X(diagonalise, "d:bn d:bn > d:bn d:bnu d:bnv i:b", 1)   \
  X(fft, "f:bmic > f:bkid", 5)                            \
  X(grid_sample, "f:bcdhw* f:bpx > f:bcp", 3)             \
  X(grid_sample_backward, "f:bcdhw* f:bpx f:bcp* > f:bpx l:be f:be", 3)

#define EXACT_CONVOLUTION_ROUTINES(X)        \
  X(convolve, "? ? ?:m? > ?", 11)            \
  X(convolve_transposed, "? ? ?:m? > ?", 11) \
  X(convolution_weight, "? ? > ?", 11)

#define EXACT_LAYER_ROUTINES(X)                                                   \
  X(activation, "? ? > ?", 2)                                                     \
  X(fake_quantize, "?:aci f:c l:c l:e? > ?:aci b:aci", 2)                         \
  X(norm, "? ?:w? ?:w? > f:s f:s ? ?:w? ?:w?", 4)                                 \
  X(norm_backward, "? ? ?:w? ?:s ?:s > f:w f:w ??", 3)                            \
  X(resample, "?:adhwc > ?:axyzc", 12)                                            \
  X(max_pool, "?:adhwc > ?:axyzc l:axyzc", 12)                                    \
  X(max_pool_backward, "?:axyzc l:axyzc > ?:adhwc", 12)                           \
  X(recur, "?:snk ?:kh ?:k? > ?:tnh ?:tnh? ?:tnh? ?:sng", 0)                      \
  X(recur_backward, "?:snh ?:kh ?:tnh ?:tnh? ?:sng > ?:snk ?:snk? ?:nh ?:nh?", 0) \
  X(distances, "?:bmk ?:bkn > ?:bmn", 0)                                          \
  X(distance_gradient, "?:bmk ?:bnk ?:bmn ?:bmn > ?:bmk", 0)                      \
  X(scatter, "l:oni* ?:oni > ?:osi", 1)                                           \
  X(select, "?:rn ?:rk > l:rk", 2)

namespace exact::routines {

struct Listed {
  const char *name, *signature;
  size_t options;
};

#define X(name, signature, options) {#name, signature, options},
// By Group.
inline const std::vector<Listed> kListed[] = {{EXACT_FUNCTION_ROUTINES(X)},
                                              {EXACT_ARRAY_ROUTINES(X)},
                                              {EXACT_CONVOLUTION_ROUTINES(X)},
                                              {EXACT_LAYER_ROUTINES(X)}};
#undef X

}  // namespace exact::routines

// For a function that has a `call` and a `backend`.
#define EXACT_RUN_ROUTINE(own, signature, options) \
  if (call.name == #own) routines::own(call, backend);
