#include "../gpu/sums/schedule.h"
#include "block.h"

namespace exact::xpu {

void run_sum(const LinePlan& plan, void* queue) {
  run_blocks(plan, queue, [&](const LaunchBlocks& launch) { gpu::schedule_sum(plan, launch); });
}

}  // namespace exact::xpu
