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
// Float16 has more bits to lose, and its results need more. In bfloat16, an eighth modulus pays
// once repairs would take longer. Their number grows with the terms to the power 1.5, and each is
// slower for a factor whose lines lie across memory.
inline int count_of_moduli(const Product& product) {
  constexpr int64_t kTermsForEight[] = {8192, 24576, 32768};
  const int along_memory = product.a.is_along_memory() + product.b.is_along_memory();
  return product.a.dtype == DType::float16 || product.terms >= kTermsForEight[along_memory] ? 8 : 7;
}
void run_int8(const ProductPlan& plan, bool uses_hopper_instructions, DeviceStream stream);

}  // namespace exact::cuda
