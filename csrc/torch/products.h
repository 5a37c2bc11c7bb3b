// From the arguments of matmul or linear to a back end.
#pragma once

#include "../layout/products.h"
#include "call.h"

namespace exact {

using RunProducts = void(const ProductPlan& plan, Device device);

struct ProductOperator {
  const char* name;
  const char* arguments;
  bool is_linear;
};

// A float32 factor may stand beside a 16-bit one, and the bias and the result may have any of
// those dtypes. With `hides`, each -0 of a stands
// for a term that is absent. A float64 result is unrounded: a last dimension of 2 holds each
// estimate and its error bound.
inline constexpr ProductOperator kProductOperators[] = {
    {"matmul", "Tensor a, Tensor b, bool hides", false},
    {"linear", "Tensor a, Tensor b, Tensor? c", true},
};

void call_product(const ProductOperator& op, bool into, StableIValue* stack, RunProducts* run,
                  RunPlan* run_plan);

template <RunProducts* Products, RunPlan* Run, size_t Index = 0>
void implement_products(torch::stable::detail::StableLibrary& library) {
  if constexpr (Index < std::size(kProductOperators)) {
    implement_forms(library, kProductOperators[Index].name,
                    [](StableIValue* stack, uint64_t, uint64_t results) {
                      call_product(kProductOperators[Index], results == 0, stack, Products, Run);
                    });
    implement_products<Products, Run, Index + 1>(library);
  }
}

}  // namespace exact
