// The sums and the row-wise ops on the CUDA back end.
#pragma once

#include "../layout/lines.h"
#include "driver.h"

namespace exact::cuda {

void run_sum(const LinePlan& plan, DeviceStream stream);
void run_index_add(const LinePlan& plan, DeviceStream stream);
void run_rows(const LinePlan& plan, DeviceStream stream);

inline void run_lines(const LinePlan& plan, DeviceStream stream) {
  if (is_row_wise(plan.op)) return run_rows(plan, stream);
  plan.op == LineOp::index_add ? run_index_add(plan, stream) : run_sum(plan, stream);
}

}  // namespace exact::cuda
