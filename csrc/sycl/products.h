// Matrix products on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/products.h"

namespace exact::xpu {

void run_products(const ProductPlan& plan, void* queue);

}  // namespace exact::xpu
