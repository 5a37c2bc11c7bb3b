// The fast product on the SYCL back end.
#pragma once

#include "../layout/fast_products.h"

namespace exact::xpu {

// `queue` is a sycl::queue.
void run_fast_products(const FastPlan& plan, void* queue);

}  // namespace exact::xpu
