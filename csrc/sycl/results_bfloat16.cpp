#include "launch.h"

namespace exact::xpu {
template void run_with_result<BFloat16>(const Plan&, sycl::queue&);
}  // namespace exact::xpu
