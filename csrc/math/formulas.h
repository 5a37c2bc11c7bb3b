// lerp, addcdiv and addcmul: the steps of PyTorch's CUDA kernels, each rounded once.
#pragma once

#include "family.h"

namespace exact {

template <class T, class F = Compute<T>>
struct Lerp : Signature<T, 3> {
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F start, F end, F weight) {
    const bool near_start = libm::fabs(weight) < F(0.5);
    const F difference = end - start;
    return {libm::fma(near_start ? weight : -(1 - weight), difference, near_start ? start : end)};
  }
};

template <class T, class F = Compute<T>>
struct Addcdiv : Signature<T, 4> {
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F a, F b, F c, F value) {
    return {libm::fma(value, divide(b, c), a)};
  }
};

template <class T, class F = Compute<T>>
struct Addcmul : Signature<T, 4> {
  static constexpr bool kIsCheap = true;
  static EXACT_INLINE Quick<F> quick(F a, F b, F c, F value) {
    const F product = b * c;
    return {libm::fma(value == 1 ? b : value, value == 1 ? c : product, a)};
  }
};

#define EXACT_FORMULAS(X) \
  X(lerp, Lerp)           \
  X(addcdiv, Addcdiv)     \
  X(addcmul, Addcmul)

EXACT_POINTWISE_FAMILY(Formulas, formulas, EXACT_FORMULAS);

}  // namespace exact
