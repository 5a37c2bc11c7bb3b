#include "../gpu/rows/schedule.h"
#include "block.cuh"

namespace exact::cuda {

void run_rows(const LinePlan& plan, DeviceStream stream) {
  gpu::schedule_rows(plan, LaunchBlocks{stream});
}

}  // namespace exact::cuda
