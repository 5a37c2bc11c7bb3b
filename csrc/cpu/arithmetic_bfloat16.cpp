#include "../math/arithmetic/family.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Arithmetic, BFloat16> kKernels;
}  // namespace exact::cpu
