#include "fingerprint.h"

#define EXACT_LOOPS "fingerprint_loop.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_fingerprint(const FingerprintPlan& plan, ParallelFor parallel_for) {
  visit_bits(plan, [&](auto bits) {
    using Bits = decltype(bits);
    static constexpr decltype(&baseline::sum_terms<Bits>) kLoops[] = {
        EXACT_EACH_ISA(sum_terms<Bits>)};
    const auto sum_terms = kLoops[instruction_set()];
    Fingerprint total;
    add_in_parallel(parallel_for, plan.count, kGrain, total,
                    [&](Fingerprint& own, int64_t begin, int64_t end) {
                      own.sum += sum_terms(plan, begin, end);
                    });
    *plan.sum += total.sum;
  });
}

}  // namespace exact::cpu
