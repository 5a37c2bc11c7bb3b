#include "../gpu/sums/schedule.h"
#include "block.cuh"

namespace exact::cuda {

void run_sum(const LinePlan& plan, DeviceStream stream) {
  gpu::schedule_sum(plan, LaunchBlocks{stream});
}

}  // namespace exact::cuda
