// Runs attention's small steps on a GPU, with a thread for each row and column.
#pragma once

#include "../../layout/attention/steps.h"
#include "../team.h"

namespace exact::gpu {

template <class Step>
struct Each {
  static constexpr int kThreadBits = 8, kMostThreads = 1 << kThreadBits, kLeastBlocks = 4;

  struct Job {
    Step step;
    int64_t first_row, rows;
    int32_t columns;
    uint32_t column_bits, across;  // of a block; the blocks of a row
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, const Block& block) {
    const uint32_t down = block.index() / job.across, across = block.index() % job.across;
    const int64_t row = job.first_row + (int64_t(down) << (kThreadBits - job.column_bits)) +
                        (block.thread() >> job.column_bits);
    const int column = (across << job.column_bits) + block.thread() % (1u << job.column_bits);
    if (row >= job.rows || column >= job.columns) return;
    if constexpr (std::is_same_v<decltype(job.step(row, column)), bool>) {
      if (!job.step(row, column)) block.fail_on_pages();
    } else {
      job.step(row, column);
    }
  }
};

// What the schedules need of a back end whose memory the host cannot read.
template <class Launch>
struct Steps {
  static constexpr bool kReadsStrips = false;

  Launch launch;

  template <class Step>
  void each(const Step& step, int64_t rows, int32_t columns) const {
    using Kernel = Each<Step>;
    if (columns == 0) return;
    const uint32_t bits = std::min(ceil_log2(columns), Kernel::kThreadBits);
    const uint32_t across = ceil_div(columns, 1 << bits), height = Kernel::kMostThreads >> bits;
    const int64_t most = std::max<int64_t>((1 << 22) / across, 1) * height;  // as SYCL counts
    for (int64_t first = 0; first < rows; first += most) {
      launch(Kernel{}, {step, first, rows, columns, bits, across},
             ceil_div(std::min(most, rows - first), height) * across, Kernel::kMostThreads, 0);
    }
  }
};

// The first columns check the table. The others give zeros to the tokens outside all sequences.
struct PreparePages {
  Attention call;
  Heads out;
  int32_t entries;

  EXACT_INLINE bool operator()(int64_t, int column) const {
    const int of_table = call.batch * entries;
    if (column < of_table) return is_sound(call, column / entries, column % entries);
    column -= of_table;
    ZeroPadding{call, out}(column / call.heads, column % call.heads);
    return true;
  }
};

template <class Launch>
void prepare_pages(const AttentionPlan& plan, const Steps<Launch>& steps) {
  const Attention& call = plan.call;
  const int entries = call.keys.lines / call.pages.size;
  steps.each(PreparePages{call, plan.result, entries}, 1,
             call.batch * entries + call.queries.lines * call.heads);
}

}  // namespace exact::gpu
