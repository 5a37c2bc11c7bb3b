#include "../math/formulas.h"

#include "launch.cuh"

namespace exact::cuda {
static const Kernels<Formulas, Half, BFloat16, float, double> kKernels;
}  // namespace exact::cuda
