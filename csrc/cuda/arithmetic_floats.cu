#include "../math/arithmetic/family.h"

#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Arithmetic, float, double> kKernels;
}  // namespace exact::cuda
