// Adam on the SYCL back end.
#pragma once

#include "../layout/adam_update.h"

namespace exact::xpu {

// Enqueues the updates on an in-order sycl::queue, unless `check_only`, and does not wait. Throws
// if the device fails its check or lacks a parameter's type, or if a launch fails.
void run_adam(const std::vector<AdamUpdate>& updates, void* queue, bool check_only);

}  // namespace exact::xpu
