#include "../math/functions/family.h"
#include "launch.h"

namespace exact::xpu {
static const Kernels<Functions, Half, BFloat16, float, uint8_t, int8_t, int16_t, int32_t, int64_t>
    kKernels;
}  // namespace exact::xpu
