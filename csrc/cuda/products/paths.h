// The ways to a product's estimates. Each is compiled in a file of its own.
#pragma once

#include "../../gpu/products/job.h"
#include "../driver.h"

namespace exact::cuda {

using gpu::ProductJob;

void run_tiles(const ProductJob& job, int64_t parts, const ProductPlan& plan, DeviceStream stream);
void run_few_rows(ProductJob job, const ProductPlan& plan, DeviceStream stream);

// For factors, a bias and a result of one 16-bit dtype, no hiding, and 1 to this many terms.
inline constexpr int64_t kMostInt8Terms = 65536;
// Float16 has more bits to lose, and its results need more. The share of open results grows with
// the terms to the power 1.5, and so do repairs beside the products.
inline int count_of_moduli(const Product& product) {
  return product.a.dtype == DType::float16 || product.terms > 32768 ? 8 : 7;
}
void run_int8(const ProductPlan& plan, bool uses_hopper_instructions, DeviceStream stream);

}  // namespace exact::cuda
