#include <memory>
#include <optional>

#include "../math/rows/formulas.h"
#include "../math/sums/long_sum.h"
#include "../math/sums/rounding.h"
#include "lines.h"

#define EXACT_LOOPS "rows_loop.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_rows(const LinePlan& plan, ParallelFor parallel_for) {
  static constexpr decltype(&run_rows) kForEachIsa[] = {EXACT_EACH_ISA(run_rows)};
  kForEachIsa[instruction_set()](plan, parallel_for);
}

}  // namespace exact::cpu
