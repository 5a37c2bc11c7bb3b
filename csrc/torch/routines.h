// From the arguments of _routine_into to a back end.
#pragma once

#include "../routines/call.h"
#include "products.h"

namespace exact {

using RunRoutine = void(const routines::Call& call, Device device);

void call_routine(StableIValue* stack, RunRoutine* run, ProductKernels products);

template <RunRoutine* Run, RunProducts* Products, RunFastProducts* Fast>
void implement_routines(torch::stable::detail::StableLibrary& library) {
  library.impl("_routine_into", [](StableIValue* stack, uint64_t, uint64_t) {
    call_routine(stack, Run, {Products, Fast, nullptr});
  });
}

}  // namespace exact
