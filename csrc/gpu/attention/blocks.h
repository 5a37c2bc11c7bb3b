// What the GPUs have in common when attention runs on blocks of scores.
#pragma once

#include "../../layout/attention/separate_steps.h"
#include "../products/schedule.h"
#include "each.h"

namespace exact::gpu {

// 256 MiB of them. Twice as many fill the device better, so a call that is large anyway takes
// those.
inline int64_t scores_of_block(const Attention& call) {
  const bool is_large = call.row_of(call.batch, 0, 0) * call.queries.size >= 1 << 25;
  return 1 << (26 + is_large);
}

inline ProductJob job_with_hints(const ProductPlan& plan, const ProductHints& hints) {
  ProductJob job(plan.first, plan.batch.data(), plan.batch.size());
  job.hints = hints;
  return job;
}

template <class Filler, class Backend>
void run_blocks(const AttentionPlan& plan, Backend& backend) {
  static_assert(ProductHints::kRows == kTileSide && kTileSide == Visibility::kSide);
  AttentionBlocks<Filler, Backend>(plan, backend, scores_of_block(plan.call), kTileSide).run();
}

}  // namespace exact::gpu
