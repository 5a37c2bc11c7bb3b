#include "run.h"

#include "checked_queue.h"
#include "results.h"

namespace exact::xpu {

void run(const Plan& plan, void* handle) {
  with_checked_queue(handle, plan.result == DType::float64, [&](sycl::queue& queue) {
    visit_dtype(plan.result, [&](auto result) {
      using R = decltype(result);
      if constexpr (kIsResultType<R>) run_with_result<R>(plan, queue);
    });
  });
}

}  // namespace exact::xpu
