// Runs routines on a GPU, with a block for each team.
#pragma once

#include "../routines/call.h"
#include "team.h"

namespace exact::gpu {

template <class Block>
struct RoutineTeam {
  Block block;

  template <class Visitor>
  EXACT_INLINE void each(int count, Visitor visit) const {
    EXACT_KEEP_LOOP
    for (int i = block.thread(); i < count; i += block.threads()) visit(i);
    block.sync();
  }

  template <class Visitor>
  EXACT_INLINE void each(int rows, int columns, Visitor visit) const {
    const uint32_t width = columns > 0 ? columns : 1;
    const int down = block.threads() / width, across = block.threads() % width;
    int row = block.thread() / width, column = block.thread() % width;
    EXACT_KEEP_LOOP
    while (row < rows && columns > 0) {
      visit(row, column);
      row += down, column += across;
      if (column >= columns) ++row, column -= columns;
    }
    block.sync();
  }

  EXACT_INLINE void sync() const { block.sync(); }
  EXACT_INLINE char* shared() const { return reinterpret_cast<char*>(block.shared()); }
};

template <class Kernel>
struct RoutineTeams {
  static constexpr int kMostThreads = 256, kLeastBlocks = routines::kLeastBlocksOf<Kernel>;

  struct Job {
    Kernel kernel;
    int64_t first;
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    job.kernel(job.first + block.index(), RoutineTeam<Block>{block});
  }
};

template <class Launch>
struct RoutineBackend {
  static constexpr int kVectorBytes = 0;

  Launch launch;

  template <class Kernel>
  void teams(const Kernel& kernel, int64_t items, routines::TeamSize size) const {
    constexpr int64_t kMostItems = INT32_MAX;
    const int threads = std::clamp<int64_t>(ceil_div(size.members, 32) * 32, 32, 256);
    for (int64_t first = 0; first < items; first += kMostItems) {
      launch(RoutineTeams<Kernel>{}, {kernel, first}, std::min(kMostItems, items - first), threads,
             (size.shared_bytes / kPackBytes + 1) * kPackBytes);
    }
  }
};

}  // namespace exact::gpu
