#include <string>

#include "../math/ops.h"
#include "library.h"

namespace exact {
namespace {

void define(torch::stable::detail::StableLibrary& library, const std::string& name, int arity) {
  std::string operands;
  for (int k = 0; k < arity; ++k) operands += std::string("Tensor ") + "abcd"[k] + ", ";
  library.def((name + "(" + operands + "ScalarType dtype) -> Tensor").c_str());
  library.def((name + "_bare(" + operands + "ScalarType dtype) -> Tensor").c_str());
  library.def((name + "_into(" + operands + "ScalarType dtype, Tensor(a!) out) -> ()").c_str());
}

}  // namespace

EXACT_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, library) {
#define X(name, Op) define(library, "_" #name, Op<float>::kArity);
  EXACT_OPERATORS(X)
#undef X
}

}  // namespace exact
