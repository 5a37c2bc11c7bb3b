// From a native operator's arguments to a back end. Every check comes before the first write.
#pragma once

#include <utility>

#include "../layout/plan.h"
#include "../math/ops.h"
#include "tensor.h"

namespace exact {

// `out_is_new`: the output was allocated for this call.
using RunPlan = void(const Plan& plan, Device device, bool out_is_new);

// The stack holds the operands, the result's dtype and, for `_into`, `out`.
void call_operator(const Operator& op, bool into, StableIValue* stack, RunPlan* run);
// The stack holds x, scale, zero_point, min, max, the dtype and, for `_into`, `out`.
void call_quantize(bool into, StableIValue* stack, RunPlan* run);

// Copies a float result to an `out` of another dtype.
void cast_result(const View& result, const View& out, Device device, RunPlan* run);

using BoxedKernel = void(StableIValue* stack, uint64_t arguments, uint64_t results);

inline void implement_forms(torch::stable::detail::StableLibrary& library, const std::string& name,
                            BoxedKernel* kernel) {
  for (const char* form : {"", "_bare", "_into", "_compiled"})
    library.impl(("_" + name + form).c_str(), kernel);
}

// torch registers a kernel as a plain function pointer, so each operator needs its own instance.
template <RunPlan* Run, class Family, size_t Index>
void call_listed(StableIValue* stack, uint64_t, uint64_t results) {
  call_operator(Family::kOperators[Index], results == 0, stack, Run);
}

template <RunPlan* Run, class Family, size_t... Index>
void implement_family(torch::stable::detail::StableLibrary& library,
                      std::index_sequence<Index...>) {
  (implement_forms(library, Family::kOperators[Index].name, call_listed<Run, Family, Index>), ...);
}

// Registers a back end's kernel for every operator.
template <RunPlan* Run>
void implement_operators(torch::stable::detail::StableLibrary& library) {
  for_each_pointwise_family([&](auto family) {
    using Family = decltype(family);
    implement_family<Run, Family>(library,
                                  std::make_index_sequence<std::size(Family::kOperators)>());
  });
  implement_forms(library, "quantize", [](StableIValue* stack, uint64_t, uint64_t results) {
    call_quantize(results == 0, stack, Run);
  });
}

}  // namespace exact
