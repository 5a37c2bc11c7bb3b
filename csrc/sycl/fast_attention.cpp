#include "../gpu/fast_attention/portable_unit.h"
#include "../gpu/fast_attention/schedule.h"
#include "attention.h"
#include "block.h"

namespace exact::xpu {

void run_fast_attention(const AttentionPlan& plan, void* queue) {
  using Unit = gpu::PortableUnit<Block>;
  const gpu::Steps<LaunchBlocks> steps{{*static_cast<sycl::queue*>(queue)}};
  gpu::FastAttentionSchedule(plan, steps, gpu::Sheet::kByLane, false)
      .run([&](const gpu::FastAttentionJob& job) {
        gpu::launch_tiles<Unit, false>(job, 0, steps.launch);
      });
}

}  // namespace exact::xpu
