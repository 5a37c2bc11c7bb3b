// Adam on the CPU back end.
#pragma once

#include "../layout/adam_update.h"
#include "run.h"

namespace exact::cpu {

void run_adam(const std::vector<AdamUpdate>& updates, ParallelFor parallel_for);

}  // namespace exact::cpu
