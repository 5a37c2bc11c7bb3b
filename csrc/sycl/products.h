// Matrix products on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/products.h"

namespace exact::gpu {
struct ProductJob;
}

namespace exact::xpu {

// For a queue that has been checked.
void run_tiles(const gpu::ProductJob& job, const ProductPlan& plan, void* queue);
void run_products(const ProductPlan& plan, void* queue);

}  // namespace exact::xpu
