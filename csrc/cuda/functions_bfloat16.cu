#include "../math/functions/family.h"
#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Functions, BFloat16> kKernels;
}  // namespace exact::cuda
