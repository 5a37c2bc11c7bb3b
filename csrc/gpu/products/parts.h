// Products whose terms are cut into parts, each of which has a block and gives estimates.
#pragma once

#include "results.h"

namespace exact::gpu {

// Adds up estimates that lie `stride` apart.
EXACT_INLINE Bounded merge_parts(const Bounded* first, int count, int64_t stride) {
  Estimate sum;
  for (int i = 0; i < count; ++i) {
    const Bounded part = first[i * stride];
    sum.add(part.value), sum.error += part.error;
  }
  return Bounded::of(sum);
}

// In the kernels below, a thread has one result.
struct OwnResult {
  Position at;
  bool exists;
  int64_t number;

  EXACT_INLINE OwnResult(const ProductJob& job, const Work& work, uint32_t thread)
      : at{uint8_t(thread / job.tile_columns), uint8_t(thread % job.tile_columns)},
        exists(at.row < work.product.rows && at.column < work.product.columns),
        number(work.first_result + at.row * work.pitch + at.column) {}
};

struct MergeParts {
  static constexpr int kMostThreads = 256, kLeastBlocks = 2;

  struct Job {
    ProductJob whole;
    const Bounded* partials;
    uint32_t parts;
    uint8_t* is_open = nullptr;  // if given, results are marked in it, and not repaired
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const ProductJob& whole = job.whole;
    const Work work = whole.work(block.index());
    const OwnResult own(whole, work, block.thread());
    Bounded sum[1] = {};
    if (own.exists) sum[0] = merge_parts(job.partials + own.number, job.parts, whole.results());
    const uint32_t open = store_results(work, 0, own.at.row, own.at.column, sum, &whole.hints);
    if (job.is_open && own.exists) job.is_open[own.number] = open;
    OpenResults<Block>(block, job.is_open ? 0 : open)
        .repair(whole, block.index(), [=](int) EXACT_LAMBDA { return own.at; });
  }
};

// Gives each part of an open result a finer estimate. One block would be slow to repair a result of
// very many terms, and this leaves few to repair.
struct RefineParts {
  static constexpr int kMostThreads = MergeParts::kMostThreads, kLeastBlocks = 2;
  static constexpr int64_t kLeastTerms = 1 << 14, kLeastParts = 4;

  struct Job {
    ProductJob in_parts;
    const uint8_t* is_open;
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const OwnResult own(job.in_parts, job.in_parts.work(block.index()), block.thread());
    OpenResults<Block>(block, own.exists && job.is_open[own.number])
        .repair(job.in_parts, block.index(), [=](int) EXACT_LAMBDA { return own.at; });
  }
};

// Runs a kernel that takes a ProductJob, and then the merge of its parts if it has several.
template <class Kernel, class Launch>
void launch_in_parts(ProductJob job, const ProductPlan& plan, const Launch& launch) {
  // Few 16-bit results stay open, and few that attention asks for.
  const bool refines = job.first.terms >= RefineParts::kLeastTerms &&
                       job.parts >= RefineParts::kLeastParts && job.first.rows >= kTileSide &&
                       job.first.out.dtype == DType::float32 &&
                       job.hints.ending == DType::float32 && !job.hints.ranges;
  const int64_t estimates = job.parts * job.results();
  if (job.parts > 1) {
    job.partials = reinterpret_cast<Bounded*>(
        plan.scratch(estimates * sizeof(Bounded) + refines * job.results()));
  }
  launch(Kernel{}, job, job.blocks(), Kernel::kMostThreads, Kernel::kSharedBytes);
  if (job.parts == 1) return;
  MergeParts::Job merge{job, job.partials, job.parts};
  constexpr int kThreads = MergeParts::kMostThreads;
  merge.whole.partials = nullptr;
  // Short rows share a block. It is no higher than the job's tile, which has one range of terms.
  uint32_t rows = 1;
  while (2 * rows <= job.tile_rows && 2 * rows * job.first.columns <= kThreads) rows *= 2;
  merge.whole.set_parts(1, 1), merge.whole.set_tile(rows, kThreads / rows);
  constexpr uint32_t kBytes = repair_bytes(kThreads, kThreads);
  if (refines) {
    MergeParts::Job marking = merge;
    marking.is_open = reinterpret_cast<uint8_t*>(job.partials + estimates);
    job.set_tile(rows, kThreads / rows);
    launch(MergeParts{}, marking, merge.whole.blocks(), kThreads, kBytes);
    launch(RefineParts{}, RefineParts::Job{job, marking.is_open}, job.blocks(), kThreads, kBytes);
  }
  launch(MergeParts{}, merge, merge.whole.blocks(), kThreads, kBytes);
}

}  // namespace exact::gpu
