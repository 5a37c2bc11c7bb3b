#include "../math/arithmetic/family.h"

#include "launch.h"

namespace exact::xpu {
static const Kernels<Arithmetic, float, double> kKernels;
}  // namespace exact::xpu
