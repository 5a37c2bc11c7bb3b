#include "../math/quantize/family.h"

#define EXACT_LOOPS "quantize_loop.inc"
#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Quantize, uint8_t, int16_t, int32_t> kKernels;
}  // namespace exact::cpu
