// The driver compiles the kernels, and a flag or a variable can make it divide approximately.
#pragma once

#include <sycl/sycl.hpp>

namespace exact::xpu {

// Throws unless the queue's device gets some hard quotients and roots right. Once a device has
// passed, this is a look-up. It never waits for the queue itself.
void require_exact_device(const sycl::queue& queue);

}  // namespace exact::xpu
