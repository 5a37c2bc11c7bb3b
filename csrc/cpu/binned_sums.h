#pragma once

#include "../layout/binned_sums.h"
#include "threads.h"

namespace exact::cpu {

void run_binned_sums(const BinnedPlan& plan, ParallelFor parallel_for);

}  // namespace exact::cpu
