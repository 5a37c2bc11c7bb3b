#include "products.h"

#include <atomic>
#include <memory>
#include <vector>

#include "../layout/lines.h"

#define EXACT_LOOPS "products/loops.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_products(const ProductPlan& plan, ParallelFor parallel_for, int threads) {
  static constexpr decltype(&run_products) kForEachIsa[] = {EXACT_EACH_ISA(run_products)};
  kForEachIsa[instruction_set()](plan, parallel_for, threads);
}

}  // namespace exact::cpu
