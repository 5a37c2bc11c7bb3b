// The fast product on the CPU back end.
#pragma once

#include <string>

#include "../layout/fast_products.h"
#include "threads.h"

namespace exact::cpu {

void run_fast_products(const FastPlan& plan, ParallelFor parallel_for, int threads);

// Makes all later fast products take the named kernel, as the tests and benchmarks do. It throws
// for a name that is unknown, or a kernel that this CPU lacks.
void use_fast_kernel(const std::string& name);

}  // namespace exact::cpu
