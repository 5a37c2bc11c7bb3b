// The kernel of the row-wise formulas, and the size of a row's team.
#pragma once

#include "held_row.h"
#include "streamed_row.h"

namespace exact::gpu {

template <class T, class Formula>
struct Rows {
  using Job = RowJob;
  static constexpr int kMostThreads = 1 << kLargestBlockBits, kLeastBlocks = 1;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    if (job.held) {
      HeldRow<T, Formula, Block> row(job, block);
      Formula::run(row);
      if (!row.is_open()) return;
    }
    StreamedRow<T, Formula, Block> row(job, block);
    Formula::run(row);
  }
};

template <class T, class Formula, class Launch>
void schedule_rows(const LinePlan& plan, const Launch& launch) {
  constexpr int kLength = kLengthOfPack<T>;
  RowJob job(plan);
  job.packed = job.held = true;
  for (const Role role : {kOut, kX, kSecond, kWeight, kBias}) {
    if (!plan.data[role]) continue;
    job.packed &= plan.along.strides[role][0] == 1 &&
                  (role < kWeight || uintptr_t(plan.data[role]) % kPackBytes == 0);
    job.held &= has_packs(plan, plan.along, role, kLength);
  }
  job.has_wide_weights = plan.weights == DType::float32;
  job.number = float(plan.number);
  job.divisor = Divisor::of(job.length);

  const bool across = plan.is_across_memory(), are_few = job.lines < kFewRows;
  const int holding_bits = ceil_log2(ceil_div(job.length, kHeldPacks * kLength));
  int bits = job.held ? holding_bits : ceil_log2(ceil_div(job.length, kStreamedTermsOfThread));
  if (are_few) bits += 2;
  int beside = 0;
  if (across) {
    bits = std::min(bits, ceil_log2(kThreadsOfDevice / job.lines));
    beside = std::min(ceil_log2(plan.across.sizes[0]), ceil_log2(32 / sizeof(T)));  // a sector
  }
  // Two blocks of a streamed exponential overlap one's arithmetic with the other's loads.
  const bool wants_two_blocks = holding_bits > kLargestBlockBits && !Formula::kHasGradient;
  const int most_bits = kLargestBlockBits - ((wants_two_blocks || across) && !are_few);
  bits = std::min(bits, std::min(Launch::kMostBlockBits, most_bits) - beside);
  job.held &= bits >= holding_bits;
  job.team = TeamShape::of(std::max(bits + beside, kLeastRowBlockBits), bits, across);
  job.rows_ahead = bits >= kPrefetchingTeamBits ? kThreadsOfDevice >> bits : 0;
  job.depth = (job.length >> bits) + 32;
  launch(Rows<T, Formula>{}, job, ceil_div(job.lines, job.team.teams()), job.team.threads,
         job.team.exchange_bytes());
}

template <class Launch>
void schedule_rows(const LinePlan& plan, const Launch& launch) {
  visit_short_float(plan.dtype, [&](auto stored) {
    using T = decltype(stored);
    rows::visit_formula(plan.op, [&](auto formula) {
      using Formula = decltype(formula);
      if constexpr (sizeof(T) == 4 || !Formula::kIsForFloat32Alone)
        schedule_rows<T, Formula>(plan, launch);
    });
  });
}

}  // namespace exact::gpu
