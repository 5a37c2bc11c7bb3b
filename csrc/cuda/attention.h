// Attention's fused kernels on the CUDA back end. They give the bits of the separate steps.
#pragma once

#include "../layout/attention.h"
#include "driver.h"

namespace exact::cuda {

// The whole forward pass in one kernel, for few queries. It has no dropout.
inline constexpr int kMostKeysOfRow = 7168;
void run_attention_rows(const Attention& call, const Heads& out, DeviceStream stream);

// Either pass, up to the last products. It needs float64 tensor cores.
void run_attention_blocks(const AttentionPlan& plan, DeviceStream stream);

}  // namespace exact::cuda
