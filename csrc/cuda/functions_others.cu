#include "../math/functions/family.h"
#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Functions, float, uint8_t, int8_t, int16_t, int32_t, int64_t> kKernels;
}  // namespace exact::cuda
