#include "fingerprint.h"

#include "../gpu/fingerprint.h"
#include "block.h"

namespace exact::xpu {

void run_fingerprint(const FingerprintPlan& plan, void* handle) {
  with_checked_queue(handle, /*needs_float64=*/false, [&](sycl::queue& queue) {
    gpu::schedule_fingerprint(plan, LaunchBlocks{queue});
  });
}

}  // namespace exact::xpu
