// A back end's kernels, by family and result type. Each source file adds its own as the library is
// loaded, so none has to know the others.
#pragma once

#include "plan.h"

namespace exact {

template <class Function>
class KernelTable {
 public:
  template <class Family, class Result>
  void add(Function* function) {
    functions_[int(Family::kId)][int(kDTypeOf<Result>)] = function;
  }

  Function& operator[](const Plan& plan) const {
    return *functions_[int(plan.kernel.family)][int(plan.result)];
  }

 private:
  Function* functions_[int(FamilyId::count)][kDTypeCount] = {};
};

}  // namespace exact
