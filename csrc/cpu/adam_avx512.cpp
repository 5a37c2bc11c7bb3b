#ifdef __x86_64__

#include <immintrin.h>

#include "adam_kernels.h"

#define EXACT_VECTOR_BITS 512

#ifdef __clang__
#pragma clang attribute push(                                                    \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
#pragma GCC target("prefer-vector-width=512")
#endif

namespace exact::cpu::avx512 {
#include "adam_loop.inc"
}

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
