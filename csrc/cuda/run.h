// The CUDA back end.
#pragma once

#include "../layout/plan.h"
#include "driver.h"

namespace exact::cuda {

// Enqueues the plan and does not wait. Throws if a launch fails.
void run(const Plan& plan, DeviceStream stream);

// Each results_*.cu defines this for some result types R, so that they compile side by side.
template <class R>
void run_with_result(const Plan& plan, DeviceStream stream);

}  // namespace exact::cuda
