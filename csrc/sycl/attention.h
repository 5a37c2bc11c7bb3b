// Attention on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/attention/plan.h"

namespace exact::xpu {

void run_attention(const AttentionPlan& plan, void* queue);
void run_fast_attention(const AttentionPlan& plan, void* queue);

}  // namespace exact::xpu
