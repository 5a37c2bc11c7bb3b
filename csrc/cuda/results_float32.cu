#include "launch.cuh"

namespace exact::cuda {
template void run_with_result<float>(const Plan&, DeviceStream);
}  // namespace exact::cuda
