#include <optional>
#include <vector>

#include "../math/sums/long_sum.h"
#include "../math/sums/rounding.h"
#include "lines.h"
#include "sums/runs_of_index.h"

#define EXACT_LOOPS "sums/loops.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_sums(const LinePlan& plan, ParallelFor parallel_for) {
  static constexpr decltype(&run_sums) kForEachIsa[] = {EXACT_EACH_ISA(run_sums)};
  kForEachIsa[instruction_set()](plan, parallel_for);
}

}  // namespace exact::cpu
