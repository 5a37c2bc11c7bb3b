#include "../gpu/adam_schedule.h"
#include "adam.h"
#include "launch.cuh"

namespace exact::cuda {

constexpr int kArgumentBytes = 4096;  // what every CUDA device takes

void run_adam(const std::vector<AdamUpdate>& updates, void* stream) {
  const Launch start{stream};
  gpu::schedule_adam<Half, kArgumentBytes>(updates, start);
  gpu::schedule_adam<BFloat16, kArgumentBytes>(updates, start);
  gpu::schedule_adam<float, kArgumentBytes>(updates, start);
  gpu::schedule_adam<double, kArgumentBytes>(updates, start);
}

}  // namespace exact::cuda
