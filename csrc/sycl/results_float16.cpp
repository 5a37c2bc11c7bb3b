#include "launch.h"

namespace exact::xpu {
template void run_with_result<Half>(const Plan&, sycl::queue&);
}  // namespace exact::xpu
