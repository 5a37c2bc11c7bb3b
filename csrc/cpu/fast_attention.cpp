#include <atomic>
#include <memory>
#include <numeric>
#include <vector>

#include "../layout/attention/visibility.h"
#include "../math/fast_attention.h"
#include "attention.h"
#include "attention_steps.h"

#define EXACT_LOOPS "fast_attention/heads.inc"
#include "each_isa.h"

namespace exact::cpu {

void run_fast_attention(const AttentionPlan& plan, ParallelFor parallel_for, int threads) {
  static constexpr decltype(&run_fast_attention) kForEachIsa[] = {EXACT_EACH_ISA(run_heads)};
  kForEachIsa[instruction_set()](plan, parallel_for, threads);
}

}  // namespace exact::cpu
