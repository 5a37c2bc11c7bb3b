#include "../math/arithmetic/family.h"

#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Arithmetic, Half> kKernels;
}  // namespace exact::cuda
