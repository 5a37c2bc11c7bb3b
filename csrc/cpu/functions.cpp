#include <numeric>

#include "../math/functions/family.h"

#define EXACT_LOOPS "functions_loop.inc"
#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Functions, Half, BFloat16, float, uint8_t, int8_t, int16_t, int32_t, int64_t>
    kKernels;
}  // namespace exact::cpu
