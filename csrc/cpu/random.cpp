#include "../math/random.h"

#include "pointwise.h"

namespace exact::cpu {
static const Kernels<Random, int64_t> kKernels;
}  // namespace exact::cpu
