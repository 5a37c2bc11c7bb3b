#include "../math/quantize/family.h"

#define EXACT_LOOPS "quantize_loop.inc"
#include "each_isa.h"

namespace exact::cpu {
namespace {

template <class... Results>
struct Kernels {
  Kernels() { (add_kernels<Quantize, Results>({EXACT_EACH_ISA(find_kernel<Results>)}), ...); }
};

const Kernels<uint8_t, int16_t, int32_t> kKernels;

}  // namespace
}  // namespace exact::cpu
