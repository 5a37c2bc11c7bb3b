// Picks an operator's kernel, or one of its shortcuts (math/op.h), from the operands' dtypes and
// the values of those that are Python numbers.
#pragma once

#include "../math/family.h"
#include "view.h"

namespace exact {

// `inputs` may gain constants that this object holds, so it has to outlive the plan.
class KernelChoice {
 public:
  KernelChoice(KernelId op, DType result, const Inputs& operands);
  KernelChoice(const KernelChoice&) = delete;

  // What a shortcut's `accept` may ask and do.
  int count() const { return inputs.count; }
  DType dtype(int k) const { return inputs.views[k].dtype; }
  bool is_number(int k) const { return inputs.views[k].rank == 0 && inputs.views[k].on_host; }
  template <class C = int64_t>
  C number(int k) const {
    return read_as<C>(inputs.views[k].data, dtype(k));
  }
  template <class Test>
  bool all(Test test) const {
    for (int k = 0; k < count(); ++k) {
      if (!test(k)) return false;
    }
    return true;
  }
  bool all_have(DType wanted) const {
    return all([&](int k) { return dtype(k) == wanted; });
  }
  void insert(int k, int64_t value);
  void append_lowest_byte(int k);

  bool exists = false;  // whether the op has results of this type
  bool needs_float64 = false;
  KernelId kernel;
  Inputs inputs;

 private:
  int64_t constants_[kMaxInputs];
  int64_t byte_strides_[kMaxRank];
};

}  // namespace exact
