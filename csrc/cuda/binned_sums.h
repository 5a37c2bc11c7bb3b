// Binned sums on the CUDA back end.
#pragma once

#include "../layout/binned_sums.h"
#include "driver.h"

namespace exact::cuda {

void run_binned_sums(const BinnedPlan& plan, DeviceStream stream);

}  // namespace exact::cuda
