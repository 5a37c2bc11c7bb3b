// The fingerprint kernel. Each block adds up its threads' terms, and adds that to the sum.
#pragma once

#include <algorithm>

#include "../layout/fingerprint.h"
#include "line_tuning.h"
#include "team.h"

namespace exact::gpu {

template <class Bits>
struct FingerprintKernel {
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = 1;

  struct Job {
    FingerprintPlan plan;
    TeamShape team;
    int64_t threads;  // of all blocks
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const FingerprintPlan& plan = job.plan;
    const Bits* data = reinterpret_cast<const Bits*>(plan.data);
    const Bits largest = Bits(plan.largest);
    const int64_t first = int64_t(block.index()) * block.threads() + block.thread();
    Fingerprint total;
    if (plan.rank == 1) {
      // With no division in the loop, the compiler has several loads in flight.
      const FingerprintPlan::Loop loop = plan.loops[0];
      for (int64_t i = first; i < plan.count; i += job.threads)
        total.sum += fingerprint_term(data[i * loop.stride], largest, kKeyStep + i * loop.key_step);
    } else {
      for (int64_t i = first; i < plan.count; i += job.threads) {
        const FingerprintPlace place =
            plan.count >> 32 ? place_in(plan, uint64_t(i)) : place_in(plan, uint32_t(i));
        total.sum += fingerprint_term(data[place.offset], largest, place.key);
      }
    }
    Team<Block>(block, job.team).merge(total);
    if (block.thread() == 0) block.atomic_add(plan.sum, total.sum);
  }
};

template <class Launch>
void schedule_fingerprint(const FingerprintPlan& plan, const Launch& launch) {
  const TeamShape team = TeamShape::of(kBlockBits, kBlockBits, false);
  const int64_t blocks = ceil_div(std::min(plan.count, 2 * kThreadsOfDevice), team.threads);
  visit_bits(plan, [&](auto bits) {
    using Kernel = FingerprintKernel<decltype(bits)>;
    launch(Kernel{}, typename Kernel::Job{plan, team, blocks * team.threads}, uint32_t(blocks),
           team.threads, team.exchange_bytes());
  });
}

}  // namespace exact::gpu
