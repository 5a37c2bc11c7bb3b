#include "../gpu/quantize_schedule.h"
#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Quantize, uint8_t, int16_t, int32_t> kKernels;
}  // namespace exact::cuda
