#include "../math/arithmetic/family.h"

#include "launch.h"

namespace exact::xpu {
static const Kernels<Arithmetic, BFloat16> kKernels;
}  // namespace exact::xpu
