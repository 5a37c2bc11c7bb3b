#include "launch.h"

namespace exact::xpu {
template void run_with_result<uint8_t>(const Plan&, sycl::queue&);
template void run_with_result<int8_t>(const Plan&, sycl::queue&);
template void run_with_result<int16_t>(const Plan&, sycl::queue&);
template void run_with_result<int32_t>(const Plan&, sycl::queue&);
template void run_with_result<int64_t>(const Plan&, sycl::queue&);
}  // namespace exact::xpu
