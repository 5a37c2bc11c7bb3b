// From the arguments of _binned_sum_into to a back end.
#pragma once

#include "../layout/binned_sums.h"
#include "tensor.h"

namespace exact {

using RunBinnedSums = void(const BinnedPlan& plan, Device device);

void call_binned_sums(StableIValue* stack, RunBinnedSums* run);

template <RunBinnedSums* Run>
void implement_binned_sums(torch::stable::detail::StableLibrary& library) {
  library.impl("_binned_sum_into",
               [](StableIValue* stack, uint64_t, uint64_t) { call_binned_sums(stack, Run); });
}

}  // namespace exact
