#include "../math/arithmetic/family.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Arithmetic, float, double> kKernels;
}  // namespace exact::cpu
