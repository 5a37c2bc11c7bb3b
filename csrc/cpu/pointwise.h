// Compiles the loops of a pointwise family. Include it after the family's header, and after
// EXACT_LOOPS if the family has loops of its own.
#pragma once

#ifndef EXACT_LOOPS
#define EXACT_LOOPS "pointwise_loop.inc"
#endif
#include "each_isa.h"

namespace exact::cpu {

template <class Family, class... Results>
struct Kernels {
  Kernels() { (add_kernels<Family, Results>({EXACT_EACH_ISA(find_kernel<Family, Results>)}), ...); }
};

}  // namespace exact::cpu
