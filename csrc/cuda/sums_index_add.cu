#include "../gpu/sums/index_add.h"
#include "block.cuh"

namespace exact::cuda {

void run_index_add(const LinePlan& plan, DeviceStream stream) {
  gpu::schedule_index_add(plan, LaunchBlocks{stream});
}

}  // namespace exact::cuda
