// From the arguments of matmul or linear, correctly rounded or fast, to a back end.
#pragma once

#include "../layout/fast_products.h"
#include "call.h"

namespace exact {

using RunProducts = void(const ProductPlan& plan, Device device);
using RunFastProducts = void(const FastPlan& plan, Device device);

struct ProductOperator {
  enum Third { kNothing, kHides, kBias, kOffsets };

  const char *name, *label;
  const char* arguments;
  Third third;
  bool is_fast;
};

// A float32 factor may stand beside a 16-bit one, and the bias and the result may have any of
// those dtypes. With `hides`, each -0 of a stands
// for a term that is absent. A float64 result is unrounded: a last dimension of 2 holds each
// estimate and its error bound.
//
// The fast ones take bfloat16 factors, and bfloat16 or float32 for the rest. The offsets cut a's
// rows if b is a batch of matrices, and otherwise the terms.
inline constexpr ProductOperator kProductOperators[] = {
    {"matmul", "matmul", "Tensor a, Tensor b, bool hides", ProductOperator::kHides, false},
    {"linear", "linear", "Tensor a, Tensor b, Tensor? c", ProductOperator::kBias, false},
    {"fast_matmul", "fast.matmul", "Tensor a, Tensor b", ProductOperator::kNothing, true},
    {"fast_linear", "fast.linear", "Tensor a, Tensor b, Tensor? c", ProductOperator::kBias, true},
    {"fast_grouped_mm", "fast.grouped_mm", "Tensor a, Tensor b, Tensor c",
     ProductOperator::kOffsets, true},
};

// For a fast product whose terms are split among ranks. The lines are the rows of a and of b.
inline constexpr const char* kSplitProductSchemas[] = {
    "_largest_quanta(Tensor a) -> Tensor",
    "_fast_sums(Tensor a, Tensor b, Tensor largest_of_a, Tensor largest_of_b) -> Tensor",
};

struct ProductKernels {
  RunProducts* rounded;
  RunFastProducts* fast;
  RunPlan* cast;
};

void multiply(FastPlan plan, bool is_fast, Device device, ProductKernels kernels);
void call_product(const ProductOperator& op, bool into, StableIValue* stack,
                  ProductKernels kernels);
void call_largest_quanta(StableIValue* stack, RunFastProducts* run);
void call_fast_sums(StableIValue* stack, RunFastProducts* run);

// Allocates a plan's scratch memory, and holds it until the launches are done.
class Scratch {
 public:
  Scratch(ProductPlan& plan, Device device) {
    plan.scratch = [this, device](int64_t bytes) {
      return held_.emplace_back(Tensor::dense({1, {bytes}}, DType::uint8, device)).write().data;
    };
  }

 private:
  std::vector<Tensor> held_;
};

template <RunProducts* Products, RunFastProducts* Fast, RunPlan* Run, size_t Index = 0>
void implement_products(torch::stable::detail::StableLibrary& library) {
  if constexpr (Index < std::size(kProductOperators)) {
    implement_forms(library, kProductOperators[Index].name,
                    [](StableIValue* stack, uint64_t, uint64_t results) {
                      call_product(kProductOperators[Index], results == 0, stack,
                                   {Products, Fast, Run});
                    });
    implement_products<Products, Fast, Run, Index + 1>(library);
  } else {
    library.impl("_largest_quanta",
                 [](StableIValue* stack, uint64_t, uint64_t) { call_largest_quanta(stack, Fast); });
    library.impl("_fast_sums",
                 [](StableIValue* stack, uint64_t, uint64_t) { call_fast_sums(stack, Fast); });
  }
}

}  // namespace exact
