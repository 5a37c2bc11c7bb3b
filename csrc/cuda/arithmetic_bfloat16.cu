#include "../math/arithmetic/family.h"

#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Arithmetic, BFloat16> kKernels;
}  // namespace exact::cuda
