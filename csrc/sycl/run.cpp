#include "run.h"

#include "checked_queue.h"
#include "kernels.h"

namespace exact::xpu {

void run(const Plan& plan, void* handle) {
  with_checked_queue(handle, plan.in_float64,
                     [&](sycl::queue& queue) { kernel_table[plan](plan, queue); });
}

}  // namespace exact::xpu
