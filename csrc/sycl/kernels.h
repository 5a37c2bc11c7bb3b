#pragma once

#include <sycl/sycl.hpp>

#include "../layout/kernel_table.h"

namespace exact::xpu {

inline KernelTable<void(const Plan&, sycl::queue&)> kernel_table;

}  // namespace exact::xpu
