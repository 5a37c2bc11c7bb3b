// The fast product on the CUDA back end.
#pragma once

#include <string>

#include "../layout/fast_products.h"
#include "driver.h"

namespace exact::cuda {

void run_fast_products(const FastPlan& plan, DeviceStream stream);

// Makes all later fast products that it can serve take the named kernel, as the tests and
// benchmarks do. It throws for a name that is unknown, or a kernel that the current device lacks.
void use_fast_kernel(const std::string& name);

}  // namespace exact::cuda
