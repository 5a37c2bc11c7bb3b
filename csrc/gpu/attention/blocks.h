// What the GPUs have in common when attention runs on blocks of scores.
#pragma once

#include "../../layout/attention/separate_steps.h"
#include "../products/schedule.h"
#include "each.h"

namespace exact::gpu {

// 256 MiB of them.
inline constexpr int64_t kScoresOfBlock = 1 << 26;

inline ProductJob job_with_hints(const ProductPlan& plan, const ProductHints& hints) {
  ProductJob job(plan.first, plan.batch.data(), plan.batch.size());
  job.hints = hints;
  return job;
}

template <class Filler, class Backend>
void run_blocks(const AttentionPlan& plan, Backend& backend) {
  static_assert(ProductHints::kRows == kTileSide && kTileSide == Visibility::kSide);
  AttentionBlocks<Filler, Backend>(plan, backend, kScoresOfBlock, kTileSide).run();
}

}  // namespace exact::gpu
