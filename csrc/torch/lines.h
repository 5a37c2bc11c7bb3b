// From the arguments of a sum or a row-wise operator to a back end.
#pragma once

#include "../layout/lines.h"
#include "call.h"

namespace exact {

using RunLines = void(const LinePlan& plan, Device device);

struct LineBackend {
  RunLines* run_lines;
  RunPlan* run_plan;  // casts a result to `out`
};

struct LineOperator {
  const char* name;
  const char* arguments;
  LineOp op;
  // The schema's results, for a backward operator or an internal step, which is registered only
  // once. The others are registered in the four forms of library.h.
  const char* results = nullptr;
};

// A sum's `dims` is a bit mask, as DTensor's cache would overlook a list. A norm's `dims` is the
// number of trailing dimensions. The gradient of a weight is empty unless it is wanted.
inline constexpr LineOperator kLineOperators[] = {
    {"sum", "Tensor a, int dims, bool keepdim", LineOp::sum},
    {"mean", "Tensor a, int dims, bool keepdim", LineOp::sum},
    {"sum_over", "Tensor a, int dims, bool keepdim, int divisor, ScalarType dtype", LineOp::sum,
     "Tensor"},
    {"cumsum", "Tensor a, int dim", LineOp::cumsum},
    {"index_add", "Tensor a, Tensor b, Tensor c, int dim, float alpha", LineOp::index_add},
    {"softmax", "Tensor a, int dim", LineOp::softmax},
    {"log_softmax", "Tensor a, int dim", LineOp::log_softmax},
    {"rms_norm", "Tensor a, Tensor? b, int dims, float eps", LineOp::rms_norm},
    {"layer_norm", "Tensor a, Tensor? b, Tensor? c, int dims, float eps", LineOp::layer_norm},
    {"softmax_backward", "Tensor result, Tensor gradient, int dim", LineOp::softmax_backward,
     "Tensor"},
    {"log_softmax_backward", "Tensor result, Tensor gradient, int dim",
     LineOp::log_softmax_backward, "Tensor"},
    {"rms_norm_backward", "Tensor a, Tensor gradient, Tensor? b, int dims, float eps, bool wants_b",
     LineOp::rms_norm_backward, "(Tensor, Tensor)"},
    {"layer_norm_backward",
     "Tensor a, Tensor gradient, Tensor? b, int dims, float eps, bool wants_b",
     LineOp::layer_norm_backward, "(Tensor, Tensor)"},
};

void call_lines(const LineOperator& op, bool into, StableIValue* stack, LineBackend backend);

template <RunLines* Lines, RunPlan* Run, size_t Index = 0>
void implement_lines(torch::stable::detail::StableLibrary& library) {
  if constexpr (Index < std::size(kLineOperators)) {
    BoxedKernel* kernel = [](StableIValue* stack, uint64_t, uint64_t results) {
      call_lines(kLineOperators[Index], results == 0, stack, {Lines, Run});
    };
    const std::string name = kLineOperators[Index].name;
    if (kLineOperators[Index].results) {
      library.impl(("_" + name).c_str(), kernel);
    } else {
      implement_forms(library, name, kernel);
    }
    implement_lines<Lines, Run, Index + 1>(library);
  }
}

}  // namespace exact
