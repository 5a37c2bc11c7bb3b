#pragma once

#include <sycl/sycl.hpp>

#include "../layout/plan.h"

namespace exact::xpu {

// Each results_*.cpp defines this for some result types R, so that they compile side by side.
template <class R>
void run_with_result(const Plan& plan, sycl::queue& queue);

}  // namespace exact::xpu
