// Attention on the CPU back end.
#pragma once

#include "../layout/attention/plan.h"
#include "threads.h"

namespace exact::cpu {

// Throws if a page or a length is out of range, before anything is written.
void run_attention(const AttentionPlan& plan, ParallelFor parallel_for, int threads);
void run_fast_attention(const AttentionPlan& plan, ParallelFor parallel_for, int threads);

}  // namespace exact::cpu
