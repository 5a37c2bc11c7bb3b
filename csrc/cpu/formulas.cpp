#include "../math/formulas.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Formulas, Half, BFloat16, float, double> kKernels;
}  // namespace exact::cpu
