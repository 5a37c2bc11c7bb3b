// Matrix products on the CUDA back end.
#pragma once

#include <string>

#include "../layout/products.h"
#include "driver.h"

namespace exact::cuda {

void run_products(const ProductPlan& plan, DeviceStream stream);

// Whether the kernels for this device, which must be the current one, use its tensor cores.
inline bool has_tensor_cores(int device) { return card_of(device).compiled_for >= 80; }

// Makes all later products that it can serve take the named path, as the tests and benchmarks do.
// It throws for a name that is unknown, or a path that the current device lacks.
void use_product_path(const std::string& name);

}  // namespace exact::cuda
