#include "../math/arithmetic/family.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Arithmetic, uint8_t, int8_t, int16_t, int32_t, int64_t> kKernels;
}  // namespace exact::cpu
