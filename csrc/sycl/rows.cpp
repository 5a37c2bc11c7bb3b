#include "../gpu/rows/schedule.h"
#include "block.h"

namespace exact::xpu {

void run_rows(const LinePlan& plan, void* queue) {
  run_blocks(plan, queue, [&](const LaunchBlocks& launch) { gpu::schedule_rows(plan, launch); });
}

}  // namespace exact::xpu
