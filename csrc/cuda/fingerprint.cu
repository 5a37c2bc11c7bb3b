#include "../gpu/fingerprint.h"
#include "block.cuh"
#include "fingerprint.h"

namespace exact::cuda {

void run_fingerprint(const FingerprintPlan& plan, DeviceStream stream) {
  gpu::schedule_fingerprint(plan, LaunchBlocks{stream});
}

}  // namespace exact::cuda
