#include "../math/formulas.h"

#include "launch.h"

namespace exact::xpu {
static const Kernels<Formulas, Half, BFloat16, float, double> kKernels;
}  // namespace exact::xpu
