// Adam on the CUDA back end.
#pragma once

#include "../layout/adam_update.h"
#include "driver.h"

namespace exact::cuda {

// Enqueues the updates and does not wait. Throws if a launch fails.
void run_adam(const std::vector<AdamUpdate>& updates, DeviceStream stream);

}  // namespace exact::cuda
