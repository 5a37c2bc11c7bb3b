#include "../gpu/adam_schedule.h"
#include "adam.h"
#include "launch.cuh"

namespace exact::cuda {

constexpr int kArgumentBytes = 4096;  // what every CUDA device takes

void run_adam(const std::vector<AdamUpdate>& updates, DeviceStream stream) {
  gpu::schedule_adam<kArgumentBytes>(updates, Launch{stream});
}

}  // namespace exact::cuda
