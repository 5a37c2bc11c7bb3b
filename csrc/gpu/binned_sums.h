// The kernel of binned sums. A thread's elements are a block's width apart.
#pragma once

#include "../layout/binned_sums.h"
#include "tuning.h"

namespace exact::gpu {

template <class T>
struct AddBinned {
  static constexpr int kLanes = 4, kPerBlock = kLanes * kThreads;

  using Job = BinnedPlan;

  static EXACT_INLINE void run(const Job& plan, uint32_t block, uint32_t thread) {
    const int64_t start = int64_t(block) * kPerBlock;
    if (start + kPerBlock <= plan.length)
      return add_binned<T, kLanes>(plan, start + thread, kThreads, kLanes);
    EXACT_KEEP_LOOP
    for (int64_t i = start + thread; i < plan.length; i += kThreads)
      add_binned<T, 1>(plan, i, 0, 1);
  }
};

template <class Launch>
void schedule_binned_sums(const BinnedPlan& plan, const Launch& launch) {
  visit_short_float(plan.dtype, [&](auto term) {
    using Kernel = AddBinned<decltype(term)>;
    launch(Kernel{}, plan, uint32_t((plan.length - 1) / Kernel::kPerBlock + 1));
  });
}

}  // namespace exact::gpu
