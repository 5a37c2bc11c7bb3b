// Launches the shared GPU kernels through CUDA.
#pragma once

#include "../gpu/schedule.h"
#include "driver.h"
#include "run.h"

namespace exact::cuda {

template <class Kernel>
__global__ __launch_bounds__(gpu::kThreads) void run_threads(const __grid_constant__
                                                             typename Kernel::Job job) {
  wait_for_earlier_kernels();
  Kernel::run(job, blockIdx.x, threadIdx.x);
}

struct Launch {
  DeviceStream stream;

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks) const {
    static void* const kernel = find_kernel(reinterpret_cast<const void*>(run_threads<Kernel>));
    launch(kernel, &job, {blocks, gpu::kThreads, 0}, stream);
  }
};

template <class Family, class R>
void run_family(const Plan& plan, DeviceStream stream) {
  gpu::schedule_family<R>(Family{}, plan, Launch{stream});
}

template <class Family, class... Results>
struct Kernels {
  Kernels() { (kernel_table.add<Family, Results>(run_family<Family, Results>), ...); }
};

}  // namespace exact::cuda
