#ifdef __x86_64__

#include <immintrin.h>

#include "adam_kernels.h"

#define EXACT_VECTOR_BITS 256

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

namespace exact::cpu::avx2 {
#include "adam_loop.inc"
}

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
