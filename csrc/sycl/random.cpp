#include "../math/random.h"

#include "launch.h"

namespace exact::xpu {
static const Kernels<Random, int64_t> kKernels;
}  // namespace exact::xpu
