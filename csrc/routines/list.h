// The routines by name, in groups that are compiled apart.
//
// A signature has a word for each operand and, after the arrow, for each result. Some results come
// in with values. A word is a dtype, a colon and a letter for each size. The
// dtype is d for float64, l for int64 or i for int32. All that have f are float32 or float64 alike,
// and ? is any float dtype. A tensor must be
// contiguous, unless its word ends in *, or in + for a last stride of 1.
#pragma once

#include "call.h"

// X(name, signature, how many options)
#define EXACT_FUNCTION_ROUTINES(X)             \
  X(function, "?:n ?:n ?:n > ?:n", 0)          \
  X(sample, "?:n ?:n l:n > ?:n", 0)            \
  X(ctc_paths, "f:tbc* l:bs l:b l:b > d:n", 1) \
  X(ctc_gradient, "f:tbc* l:bs l:b l:b d:n f:b > f:tbc", 2)

#define EXACT_ARRAY_ROUTINES(X)                                  \
  X(float64_product, "d:bmk* d:bkn* d:bmn* > d:bmn", 0)          \
  X(scattered_product, "l:be l:bs f:be f:bnc > ?:brc", 1)        \
  X(solve_triangular, "f:bnn* > f:bnk+", 2)                      \
  X(cholesky, "> d:bnn+ i:b", 0)                                 \
  X(lu, "> d:bmn+ i:bk i:b", 0)                                  \
  X(permutation, "i:bk > l:bm", 0)                               \
  X(reduce, "> d:bmn d:bkm d:bk d:bjn d:bj", 1)                  \
  X(reflect, "d:bkm d:bk > d:bnm", 1)                            \
  X(diagonalise, "d:bn d:bn > d:bn d:bnu d:bnv i:b", 1)          \
  X(fft, "f:bmic > f:bkid", 5)                                   \
  X(correlate, "f:bgcdhw* f:gmcijk* f:gm* > ?:bgmxyz*", 6)       \
  X(correlation_weight, "f:bgcdhw* f:bgmxyz* > ?:gmcijk*", 6)    \
  X(mend_transposed, "?:bgcdhw* ?:gcmijk* ?:gm* > ?:bgmxyz*", 9) \
  X(resample, "?:anc l:e d:e l:s d:v > ?:amc", 1)                \
  X(grid_sample, "f:bcdhw* f:bpx > f:bcp", 3)                    \
  X(grid_sample_backward, "f:bcdhw* f:bpx f:bcp* > f:bpx l:be f:be", 3)

namespace exact::routines {

enum Group { kFunctions, kArrays };

struct Listed {
  const char *name, *signature;
  size_t options;
  Group group;
};

inline constexpr Listed kListed[] = {
#define X(name, signature, options) {#name, signature, options, kFunctions},
    EXACT_FUNCTION_ROUTINES(X)
#undef X
#define X(name, signature, options) {#name, signature, options, kArrays},
        EXACT_ARRAY_ROUTINES(X)
#undef X
};

}  // namespace exact::routines

// For a function that has a `call` and a `backend`.
#define EXACT_RUN_ROUTINE(own, signature, options) \
  if (call.name == #own) routines::own(call, backend);
