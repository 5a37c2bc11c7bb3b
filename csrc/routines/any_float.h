// An array whose float dtype is known only at run time.
#pragma once

#include "call.h"

namespace exact::routines {

struct AnyFloats {
  char* data;
  DType dtype;

  // Calls visit(pointer).
  template <class Visitor>
  EXACT_INLINE void visit(Visitor visit) const {
    if (dtype == DType::float64) return visit(reinterpret_cast<double*>(data));
    visit_short_float(
        dtype, [&](auto stored) EXACT_LAMBDA { visit(reinterpret_cast<decltype(stored)*>(data)); });
  }

  EXACT_INLINE double operator[](int64_t i) const {
    double value = 0;
    visit([&](auto* values) EXACT_LAMBDA { value = widen(values[i]); });
    return value;
  }

  // As torch casts: to 16 bits through float32.
  EXACT_INLINE void store(int64_t i, double value) const {
    visit([&](auto* values) EXACT_LAMBDA {
      using T = std::remove_pointer_t<decltype(values)>;
      values[i] = narrow<T>(Compute<T>(value));
    });
  }
};

}  // namespace exact::routines
