#include "../math/arithmetic/family.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Arithmetic, Half> kKernels;
}  // namespace exact::cpu
