#include "products.h"

#include "../gpu/products/schedule.h"
#include "block.h"

namespace exact::xpu {

void run_tiles(const gpu::ProductJob& job, const ProductPlan& plan, void* handle) {
  sycl::queue& queue = *static_cast<sycl::queue*>(handle);
  const int processors = queue.get_device().get_info<sycl::info::device::max_compute_units>();
  gpu::schedule_tiles(job, gpu::choose_parts(job, processors).parts, plan, LaunchBlocks{queue});
}

void run_products(const ProductPlan& plan, void* handle) {
  with_checked_queue(handle, true, [&](sycl::queue&) {
    gpu::for_each_job(plan, gpu::ProductJob::kMostLoops,
                      [&](const gpu::ProductJob& job) { run_tiles(job, plan, handle); });
  });
}

}  // namespace exact::xpu
