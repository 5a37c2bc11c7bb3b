// Matrix products on the CPU back end.
#pragma once

#include "../layout/products.h"
#include "threads.h"

namespace exact::cpu {

void run_products(const ProductPlan& plan, ParallelFor parallel_for, int threads);

}  // namespace exact::cpu
