// From the arguments of the operator `_adam_step` to a back end. Every check comes before the first
// write.
#pragma once

#include "../layout/adam_update.h"
#include "tensor.h"

namespace exact {

// `check_only`: throw if the device cannot make these updates, and write nothing.
using RunAdam = void(const std::vector<AdamUpdate>& updates, Device device, bool check_only);

void call_adam(StableIValue* stack, RunAdam* run);

// Registers a back end's kernel.
template <RunAdam* Run>
void implement_adam(torch::stable::detail::StableLibrary& library) {
  library.impl("_adam_step",
               [](StableIValue* stack, uint64_t, uint64_t) { call_adam(stack, Run); });
}

}  // namespace exact
