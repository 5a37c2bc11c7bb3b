#include "launch.cuh"

namespace exact::cuda {
template void run_with_result<uint8_t>(const Plan&, DeviceStream);
template void run_with_result<int8_t>(const Plan&, DeviceStream);
template void run_with_result<int16_t>(const Plan&, DeviceStream);
template void run_with_result<int32_t>(const Plan&, DeviceStream);
template void run_with_result<int64_t>(const Plan&, DeviceStream);
}  // namespace exact::cuda
