#include "binned_sums.h"

#define EXACT_LOOPS "binned_sums_loop.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_binned_sums(const BinnedPlan& plan, ParallelFor parallel_for) {
  visit_short_float(plan.dtype, [&](auto term) {
    using T = decltype(term);
    static constexpr decltype(&baseline::add_range<T>) kLoops[] = {EXACT_EACH_ISA(add_range<T>)};
    const auto add_range = kLoops[instruction_set()];
    in_parallel(parallel_for, plan.length, kGrain,
                [&](int64_t begin, int64_t end) { add_range(plan, begin, end); });
  });
}

}  // namespace exact::cpu
