// Attention on the CUDA back end.
#pragma once

#include "../layout/attention/plan.h"
#include "driver.h"

namespace exact::cuda {

void run_attention(const AttentionPlan& plan, DeviceStream stream);

}  // namespace exact::cuda
