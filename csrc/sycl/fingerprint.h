// Fingerprints on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/fingerprint.h"

namespace exact::xpu {

void run_fingerprint(const FingerprintPlan& plan, void* queue);

}  // namespace exact::xpu
