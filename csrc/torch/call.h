// From a native operator's arguments to a back end. Every check comes before the first write.
#pragma once

#include "../layout/plan.h"
#include "tensor.h"

namespace exact {

// `out_is_new`: the output was allocated for this call.
using RunPlan = void(const Plan& plan, Device device, bool out_is_new);

// The stack holds the operands, the result's dtype and, for `_into`, `out`.
void call_operator(const char* name, OpId op, int arity, bool into, StableIValue* stack,
                   RunPlan* run);

// Registers a back end's kernel for every operator.
template <RunPlan* Run>
void implement_operators(torch::stable::detail::StableLibrary& library) {
#define X(name, Op)                                                                  \
  {                                                                                  \
    const auto kernel = [](StableIValue* stack, uint64_t, uint64_t results) {        \
      call_operator(#name, OpId::name, Op<float>::kArity, results == 0, stack, Run); \
    };                                                                               \
    library.impl("_" #name, kernel)                                                  \
        .impl("_" #name "_bare", kernel)                                             \
        .impl("_" #name "_into", kernel);                                            \
  }
  EXACT_OPERATORS(X)
#undef X
}

}  // namespace exact
