#include "binned_sums.h"

#include "../gpu/binned_sums.h"
#include "checked_queue.h"
#include "launch.h"

namespace exact::xpu {

void run_binned_sums(const BinnedPlan& plan, void* handle) {
  with_checked_queue(handle, /*needs_float64=*/false,
                     [&](sycl::queue& queue) { gpu::schedule_binned_sums(plan, Launch{queue}); });
}

}  // namespace exact::xpu
