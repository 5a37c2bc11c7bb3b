// The CUDA back end.
#pragma once

#include "../layout/plan.h"

namespace exact::cuda {

// Enqueues the plan on a stream of the current device, and does not wait. Throws if a launch fails.
void run(const Plan& plan, void* stream);

// Each results_*.cu defines this for some result types R, so that they compile side by side.
template <class R>
void run_with_result(const Plan& plan, void* stream);

}  // namespace exact::cuda
