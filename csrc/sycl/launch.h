// Launches the shared GPU kernels through SYCL.
#pragma once

#include <sycl/sycl.hpp>

#include "../gpu/schedule.h"
#include "kernels.h"

namespace exact::xpu {

template <class Kernel>
struct ThreadOf : Kernel {};

// The driver picks the sub-group size, as none suits both series: it takes 16 on Arc B and 8 on
// Arc A, whose registers are half as wide and spill at 16.
template <class Kernel>
struct RunThreads {
  typename Kernel::Job job;

  [[sycl::reqd_work_group_size(gpu::kThreads)]] void operator()(sycl::nd_item<1> item) const {
    ThreadOf<Kernel>::run(job, item.get_group(0), item.get_local_id(0));
  }
};

struct Launch {
  sycl::queue& queue;

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks) const {
    queue.parallel_for(sycl::nd_range<1>(size_t(blocks) * gpu::kThreads, gpu::kThreads),
                       RunThreads<Kernel>{job});
  }
};

template <class Family, class R>
void run_family(const Plan& plan, sycl::queue& queue) {
  gpu::schedule_family<R>(Family{}, plan, Launch{queue});
}

template <class Family, class... Results>
struct Kernels {
  Kernels() { (kernel_table.add<Family, Results>(run_family<Family, Results>), ...); }
};

}  // namespace exact::xpu
