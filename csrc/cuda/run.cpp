#include "run.h"

namespace exact::cuda {

void run(const Plan& plan, DeviceStream stream) {
  visit_dtype(plan.result, [&](auto result) {
    using R = decltype(result);
    if constexpr (kIsResultType<R>) run_with_result<R>(plan, stream);
  });
}

}  // namespace exact::cuda
