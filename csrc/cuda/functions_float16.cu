#include "../math/functions/family.h"
#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Functions, Half> kKernels;
}  // namespace exact::cuda
