// The SYCL back end. Its namespace has torch's name for the device, as `sycl` would hide SYCL's.
#pragma once

#include "../layout/plan.h"

namespace exact::xpu {

// Enqueues the plan on an in-order sycl::queue, and does not wait. Throws if the device fails its
// check or lacks the result's type, or if a launch fails.
void run(const Plan& plan, void* queue);

}  // namespace exact::xpu
