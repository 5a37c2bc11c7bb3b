#include "products.h"

#include "../gpu/products/schedule.h"
#include "block.h"

namespace exact::xpu {

namespace {

gpu::CardRates rates_of(const sycl::queue& queue) {
  const sycl::device device = queue.get_device();
  return gpu::CardRates::of_intel(
      device.get_info<sycl::info::device::max_compute_units>(),
      std::max(device.get_info<sycl::info::device::max_clock_frequency>() * 1e-3, 1.0));
}

}  // namespace

void run_tiles(const gpu::ProductJob& job, const ProductPlan& plan, void* handle) {
  sycl::queue& queue = *static_cast<sycl::queue*>(handle);
  gpu::schedule_tiles(job, gpu::choose_parts(job, rates_of(queue)).parts, plan,
                      LaunchBlocks{queue});
}

void run_products(const ProductPlan& plan, void* handle) {
  with_checked_queue(handle, true, [&](sycl::queue& queue) {
    const gpu::CardRates rates = rates_of(queue);
    gpu::for_each_job(plan, gpu::ProductJob::kMostLoops, [&](const gpu::ProductJob& job) {
      if (gpu::choose_path(job, rates) == gpu::ProductPath::kTiles)
        return run_tiles(job, plan, handle);
      gpu::schedule_single_rows(job, 4 * rates.processors, plan, LaunchBlocks{queue});
    });
  });
}

}  // namespace exact::xpu
