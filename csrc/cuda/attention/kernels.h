// The ways to attention. Each is compiled in a file of its own.
#pragma once

#include "../../gpu/fast_attention/job.h"
#include "../driver.h"

namespace exact::cuda {

void run_attention_blocks(const AttentionPlan& plan, DeviceStream stream);

void run_fast_attention(const AttentionPlan& plan, DeviceStream stream);
void run_fast_rows(const AttentionPlan& plan, bool takes_lone_queries, DeviceStream stream);
void run_mma_tiles(const gpu::FastAttentionJob& job, DeviceStream stream);
void run_hopper_tiles(const gpu::FastAttentionJob& job, DeviceStream stream);

}  // namespace exact::cuda
