// Fingerprints on the CUDA back end.
#pragma once

#include "../layout/fingerprint.h"
#include "driver.h"

namespace exact::cuda {

void run_fingerprint(const FingerprintPlan& plan, DeviceStream stream);

}  // namespace exact::cuda
