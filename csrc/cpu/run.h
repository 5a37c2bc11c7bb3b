// The CPU back end.
#pragma once

#include "../layout/plan.h"
#include "threads.h"

namespace exact::cpu {

// `out_is_new`: the output has just been allocated. Throws if an integer is divided by zero.
void run(const Plan& plan, bool out_is_new, ParallelFor parallel_for);

}  // namespace exact::cpu
