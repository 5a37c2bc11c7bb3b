// Adam on the CUDA back end.
#pragma once

#include "../layout/adam_update.h"

namespace exact::cuda {

// Enqueues the updates on a stream of the current device, and does not wait. Throws if a launch
// fails.
void run_adam(const std::vector<AdamUpdate>& updates, void* stream);

}  // namespace exact::cuda
