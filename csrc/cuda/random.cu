#include "../math/random.h"

#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Random, int64_t> kKernels;
}  // namespace exact::cuda
