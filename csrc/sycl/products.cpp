#include "products.h"

#include "../gpu/products/schedule.h"
#include "block.h"

namespace exact::xpu {

void run_products(const ProductPlan& plan, void* handle) {
  with_checked_queue(handle, true, [&](sycl::queue& queue) {
    const int processors = queue.get_device().get_info<sycl::info::device::max_compute_units>();
    gpu::for_each_job(plan, gpu::ProductJob::kMostLoops, [&](const gpu::ProductJob& job) {
      const int64_t parts = gpu::choose_parts(job, processors).parts;
      gpu::schedule_tiles(job, parts, plan, LaunchBlocks{queue});
    });
  });
}

}  // namespace exact::xpu
