#include "adam_kernels.h"

#define EXACT_VECTOR_BITS 128

namespace exact::cpu::baseline {
#include "adam_loop.inc"
}
