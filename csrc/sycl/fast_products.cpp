#include "fast_products.h"

#include "../gpu/fast/schedule.h"
#include "../layout/fast_probe.h"
#include "xmx_tiles.h"

namespace exact::xpu {
namespace {

void run_with(bool takes_xmx, const FastPlan& plan, sycl::queue& queue) {
  // A compute unit is one of the 8 vector engines of a core.
  const int cores =
      gpu::ceil_div(queue.get_device().get_info<sycl::info::device::max_compute_units>(), 8);
  const LaunchBlocks launch{queue};
  gpu::FastKernel kernel = gpu::portable_fast_kernel(launch, cores);
  if (takes_xmx) {
    kernel.multiply = [&](const gpu::FastJob& job) {
      constexpr size_t kThreads = XmxTiles::Portable::kMostThreads;
      const gpu::TileJob tiles(job, XmxTiles::kRows, XmxTiles::kColumns);
      queue.submit([&](sycl::handler& handler) {
        handler.parallel_for(sycl::nd_range<1>(tiles.tiles() * kThreads, kThreads),
                             XmxTiles{tiles, {XmxTiles::kWords / 4, handler}});
      });
    };
  }
  gpu::FastSchedule(plan, kernel, cores, launch).run();
}

bool has_sound_xmx(const sycl::queue& callers) {
  const sycl::device device = callers.get_device();
  if (!XmxTiles::suits(device)) return false;
  return passes_probe("XMX", std::hash<sycl::device>()(device), [&](FastProbe& probe) {
    // The caller's queue may be busy, or be recording a graph.
    sycl::queue queue(callers.get_context(), device, sycl::property::queue::in_order());
    const auto release = [&](char* memory) { queue.wait(), sycl::free(memory, queue); };
    std::vector<std::unique_ptr<char, decltype(release)>> held;
    const auto allocate = [&](int64_t bytes) {
      if (!held.emplace_back(sycl::malloc_device<char>(bytes, queue), release))
        throw std::runtime_error("out of memory while checking the device");
      return held.back().get();
    };
    char* copy = allocate(sizeof(probe.memory));
    queue.memcpy(copy, &probe.memory, sizeof(probe.memory));
    FastPlan plan = FastProbe::plan_at(copy);
    plan.scratch = allocate;
    run_with(true, plan, queue);
    queue.memcpy(&probe.memory, copy, sizeof(probe.memory)).wait();
  });
}

}  // namespace

void run_fast_products(const FastPlan& plan, void* handle) {
  with_checked_queue(handle, false,
                     [&](sycl::queue& queue) { run_with(has_sound_xmx(queue), plan, queue); });
}

}  // namespace exact::xpu
