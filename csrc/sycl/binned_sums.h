// Binned sums on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/binned_sums.h"

namespace exact::xpu {

void run_binned_sums(const BinnedPlan& plan, void* queue);

}  // namespace exact::xpu
