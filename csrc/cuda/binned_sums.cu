#include "../gpu/binned_sums.h"
#include "binned_sums.h"
#include "launch.cuh"

namespace exact::cuda {

void run_binned_sums(const BinnedPlan& plan, DeviceStream stream) {
  gpu::schedule_binned_sums(plan, Launch{stream});
}

}  // namespace exact::cuda
