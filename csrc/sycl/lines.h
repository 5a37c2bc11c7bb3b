// The sums and the row-wise ops on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../layout/lines.h"

namespace exact::xpu {

void run_sum(const LinePlan& plan, void* queue);
void run_index_add(const LinePlan& plan, void* queue);
void run_rows(const LinePlan& plan, void* queue);

inline void run_lines(const LinePlan& plan, void* queue) {
  if (is_row_wise(plan.op)) return run_rows(plan, queue);
  plan.op == LineOp::index_add ? run_index_add(plan, queue) : run_sum(plan, queue);
}

}  // namespace exact::xpu
