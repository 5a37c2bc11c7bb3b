// The CUDA back end.
#pragma once

#include "../layout/kernel_table.h"
#include "driver.h"

namespace exact::cuda {

inline KernelTable<void(const Plan&, DeviceStream)> kernel_table;

// Enqueues the plan and does not wait. Throws if a launch fails.
inline void run(const Plan& plan, DeviceStream stream) { kernel_table[plan](plan, stream); }

}  // namespace exact::cuda
