#include "../gpu/sums/index_add.h"
#include "block.h"

namespace exact::xpu {

void run_index_add(const LinePlan& plan, void* queue) {
  run_blocks(plan, queue,
             [&](const LaunchBlocks& launch) { gpu::schedule_index_add(plan, launch); });
}

}  // namespace exact::xpu
