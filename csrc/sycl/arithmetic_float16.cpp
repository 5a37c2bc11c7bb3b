#include "../math/arithmetic/family.h"

#include "launch.h"

namespace exact::xpu {
static const Kernels<Arithmetic, Half> kKernels;
}  // namespace exact::xpu
