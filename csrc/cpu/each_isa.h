// Compiles the file EXACT_LOOPS once for each instruction set, in a namespace of that name. Include
// this after every other header, so that no shared inline function is compiled for a wider set.

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <utility>

#include "kernels.h"

#define EXACT_VECTOR_BITS 128
namespace exact::cpu::baseline {
#include EXACT_LOOPS
}
#undef EXACT_VECTOR_BITS

#if EXACT_HAS_WIDER_SETS

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#define EXACT_VECTOR_BITS 256
namespace exact::cpu::avx2 {
#include EXACT_LOOPS
}
#undef EXACT_VECTOR_BITS

#ifdef __clang__
#pragma clang attribute pop
#pragma clang attribute push(                                                    \
    __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl"))), \
    apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")
#pragma GCC target("prefer-vector-width=512")
#endif

#define EXACT_VECTOR_BITS 512
namespace exact::cpu::avx512 {
#include EXACT_LOOPS
}
#undef EXACT_VECTOR_BITS

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
