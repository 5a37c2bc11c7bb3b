#include "../gpu/quantize_schedule.h"
#include "launch.h"

namespace exact::xpu {
static const Kernels<Quantize, uint8_t, int16_t, int32_t> kKernels;
}  // namespace exact::xpu
