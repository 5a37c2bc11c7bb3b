#include <string>

#include "../math/ops.h"
#include "attention.h"
#include "lines.h"
#include "products.h"

namespace exact {
namespace {

void define(torch::stable::detail::StableLibrary& library, const std::string& name, int arity,
            const char* settings = "") {
  std::string operands;
  for (int k = 0; k < arity; ++k) operands += std::string("Tensor ") + "abcd"[k] + ", ";
  operands += settings;
  library.def((name + "(" + operands + "ScalarType dtype) -> Tensor").c_str());
  library.def((name + "_bare(" + operands + "ScalarType dtype) -> Tensor").c_str());
  library.def((name + "_into(" + operands + "ScalarType dtype, Tensor(a!) out) -> ()").c_str());
  library.def((name + "_compiled(" + operands + "int dtype) -> Tensor").c_str());
}

}  // namespace

EXACT_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, library) {
  for_each_pointwise_family([&](auto family) {
    for (const Operator& op : family.kOperators)
      define(library, std::string("_") + op.name, op.arity);
  });
  define(library, "_quantize", 3, "float min, float max, ");
  for (const LineOperator& op : kLineOperators) {
    const std::string name = std::string("_") + op.name, arguments = op.arguments;
    if (op.results) {
      library.def((name + "(" + arguments + ") -> " + op.results).c_str());
    } else {
      define(library, name, 0, (arguments + ", ").c_str());
    }
  }
  for (const ProductOperator& op : kProductOperators)
    define(library, std::string("_") + op.name, 0, (std::string(op.arguments) + ", ").c_str());
  for (const char* schema : kSplitProductSchemas) library.def(schema);
  for (const char* name : kAttentionNames)
    define(library, std::string("_") + name, 0, EXACT_ATTENTION_ARGUMENTS ", ");
  for (const char* schema : kAttentionSchemas) library.def(schema);

  // Adds the fingerprint of `a` to sums[slot]. math/fingerprint.h says what `largest` is.
  library.def("_fingerprint_into(Tensor a, int largest, Tensor(a!) sums, int slot) -> ()");

  // Adds `parts` along their rows. A float row holds terms, and three int32 rows a binned sum.
  // `out` is one of either, and may be among the parts. `count` bounds the terms of the whole sum.
  library.def("_binned_sum_into(Tensor[] parts, int count, Tensor(a!) out) -> ()");

  // routines/list.h has the names, and what each takes.
  library.def(
      "_routine_into(str name, Tensor[] operands, Tensor(a!)[] results, int[] options) -> ()");

  // One step of parameters on one device. The lists up to `groups` have an entry for each
  // parameter, except that `max_exp_avg_sqs` leaves out those without amsgrad. `groups` indexes the
  // lists of options. `steps` are on the CPU, and are counted up. `check_only` stops before the
  // first write, so that a step over several devices can be refused as a whole.
  library.def(
      "_adam_step(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, "
      "Tensor(c!)[] exp_avg_sqs, Tensor(d!)[] max_exp_avg_sqs, Tensor(e!)[] steps, int[] groups, "
      "float[] lr, float[] beta1, float[] beta2, float[] eps, float[] weight_decay, "
      "bool[] decoupled_weight_decay, bool[] amsgrad, bool[] maximize, bool check_only) -> ()");
}

}  // namespace exact
