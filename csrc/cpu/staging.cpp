#define EXACT_LOOPS "staging.inc"
#include "each_isa.h"

namespace exact::cpu {

Staging find_staging(int isa, const Plan& plan, const Kernel& kernel) {
  static constexpr decltype(&baseline::find_staging) kFinders[] = {EXACT_EACH_ISA(find_staging)};
  return kFinders[isa](plan, kernel);
}

}  // namespace exact::cpu
