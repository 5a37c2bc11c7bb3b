// From a native operator's arguments to a back end. Every check comes before the first write.
#pragma once

#include "../layout/plan.h"
#include "tensor.h"

namespace exact {

// Registers the back end's kernel for every operator.
void implement_operators(torch::stable::detail::StableLibrary& library);

// Each back end's library defines this. `out_is_new`: the output was allocated for this call.
void run_on_device(const Plan& plan, Device device, bool out_is_new);

}  // namespace exact
