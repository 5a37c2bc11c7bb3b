// Fingerprints on the CPU back end.
#pragma once

#include "../layout/fingerprint.h"
#include "threads.h"

namespace exact::cpu {

void run_fingerprint(const FingerprintPlan& plan, ParallelFor parallel_for);

}  // namespace exact::cpu
