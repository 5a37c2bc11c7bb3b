#include "launch.cuh"

namespace exact::cuda {
template void run_with_result<BFloat16>(const Plan&, DeviceStream);
}  // namespace exact::cuda
