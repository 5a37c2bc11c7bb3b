// Chooses the way to attention, and holds the correctly rounded kernels for decoding.
#include "../gpu/attention/each.h"
#include "../gpu/attention/rounded_rows.h"
#include "attention.h"
#include "attention/kernels.h"
#include "block.cuh"

namespace exact::cuda {

void run_attention(const AttentionPlan& plan, DeviceStream stream) {
  const gpu::Steps<LaunchBlocks> steps{{stream}};
  if (!plan.call.has_keys()) return store_zeros(plan.call, plan.result, steps);
  if (plan.call.pages) gpu::prepare_pages(plan, steps);
  if (plan.is_fast) return run_fast_attention(plan, stream);
  if (!gpu::suits_rounded_rows(plan)) return run_attention_blocks(plan, stream);
  gpu::schedule_rounded_rows(plan, card_of(stream.device).processors, steps.launch);
}

}  // namespace exact::cuda
