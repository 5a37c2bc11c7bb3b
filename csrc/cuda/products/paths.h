// The ways to a product's estimates. Each is compiled in a file of its own.
#pragma once

#include "../../gpu/products/paths.h"
#include "../driver.h"

namespace exact::cuda {

using gpu::ProductJob;

gpu::CardRates rates_of(int device);

void run_tiles(const ProductJob& job, int64_t parts, const ProductPlan& plan, DeviceStream stream);
void run_few_rows(const ProductJob& job, bool is_single, const ProductPlan& plan,
                  DeviceStream stream);
// For a product that gpu::suits_int8.
void run_int8(const ProductPlan& plan, bool uses_hopper_instructions, DeviceStream stream);

}  // namespace exact::cuda
