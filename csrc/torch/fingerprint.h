// From the arguments of _fingerprint_into to a back end.
#pragma once

#include "../layout/fingerprint.h"
#include "tensor.h"

namespace exact {

using RunFingerprint = void(const FingerprintPlan& plan, Device device);

void call_fingerprint(StableIValue* stack, RunFingerprint* run);

template <RunFingerprint* Run>
void implement_fingerprint(torch::stable::detail::StableLibrary& library) {
  library.impl("_fingerprint_into",
               [](StableIValue* stack, uint64_t, uint64_t) { call_fingerprint(stack, Run); });
}

}  // namespace exact
