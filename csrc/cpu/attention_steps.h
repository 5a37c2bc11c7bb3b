// Runs attention's small steps on the host's threads.
#pragma once

#include "../layout/attention/steps.h"
#include "threads.h"

namespace exact::cpu {

struct Steps {
  static constexpr bool kReadsStrips = true;

  ParallelFor parallel_for;

  template <class Step>
  void each(const Step& step, int64_t rows, int32_t columns) const {
    in_parallel(parallel_for, rows, grain_for(4 * int64_t(columns)),
                [&](int64_t begin, int64_t end) {
                  const Step own = step;  // which no store can change
                  for (int64_t row = begin; row < end; ++row) {
                    for (int column = 0; column < columns; ++column) own(row, column);
                  }
                });
  }
};

}  // namespace exact::cpu
