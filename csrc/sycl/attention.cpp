#include "attention.h"

#include "../gpu/attention/blocks.h"
#include "../gpu/attention/rounded_rows.h"
#include "block.h"
#include "products.h"

namespace exact::xpu {
namespace {

struct AttentionBackend : gpu::Steps<LaunchBlocks> {
  void run_lines(const LinePlan& plan) const { run_rows(plan, &launch.queue); }

  void multiply(const ProductPlan& plan, const ProductHints& hints) const {
    run_tiles(gpu::job_with_hints(plan, hints), plan, &launch.queue);
  }
};

}  // namespace

void run_attention(const AttentionPlan& plan, void* handle) {
  with_checked_queue(handle, !plan.is_fast, [&](sycl::queue& queue) {
    AttentionBackend backend{{{queue}}};
    if (!plan.call.has_keys()) return store_zeros(plan.call, plan.result, backend);
    if (plan.call.pages) gpu::prepare_pages(plan, backend);
    if (plan.is_fast) return run_fast_attention(plan, handle);
    if (!gpu::suits_rounded_rows(plan))
      return gpu::run_blocks<SeparateSteps<AttentionBackend>>(plan, backend);
    const int processors = queue.get_device().get_info<sycl::info::device::max_compute_units>();
    gpu::schedule_rounded_rows(plan, gpu::ceil_div(processors, 8), backend.launch);
  });
}

}  // namespace exact::xpu
