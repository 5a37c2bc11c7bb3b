#include "../gpu/adam_schedule.h"
#include "adam.h"
#include "launch.cuh"

namespace exact::cuda {
namespace {

constexpr int kArgumentBytes = 4096;  // what every CUDA device takes

template <class Kernel>
__global__ __launch_bounds__(gpu::kThreads) void adam(const __grid_constant__
                                                      typename Kernel::Job job) {
  Kernel::run(job, blockIdx.x, threadIdx.x);
}

struct LaunchAdam {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks) const {
    adam<Kernel><<<blocks, gpu::kThreads, 0, stream>>>(job);
    check_launch();
  }
};

}  // namespace

void run_adam(const std::vector<AdamUpdate>& updates, void* stream) {
  const LaunchAdam launch{static_cast<cudaStream_t>(stream)};
  gpu::schedule_adam<Half, kArgumentBytes>(updates, launch);
  gpu::schedule_adam<BFloat16, kArgumentBytes>(updates, launch);
  gpu::schedule_adam<float, kArgumentBytes>(updates, launch);
  gpu::schedule_adam<double, kArgumentBytes>(updates, launch);
}

}  // namespace exact::cuda
