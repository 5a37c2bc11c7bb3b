// One element's Adam step: the sequence of torch's foreach kernels on CUDA. Each of those stores
// its result, so a 16-bit value is rounded between any two of them.
#pragma once

#include "formulas.h"

namespace exact {

// The scalars of step t, which all elements of a parameter share.
template <class F>
struct AdamScalars {
  F decay;        // wd if `decays_gradient`, else the parameter's factor: 1 - lr * wd
  F lerp_weight;  // 1 - beta1
  F beta2;
  F square_weight;    // 1 - beta2
  F root_correction;  // (1 - beta2^t)^0.5
  F eps;
  F step_size;      // -(lr / (1 - beta1^t))
  F gradient_sign;  // -1 to maximize
  bool decays_gradient;
};

// Rounds x to T without leaving the compute type, as widen(narrow<T>(x)) does, except that a NaN
// may have any payload. x must have been computed from values of type T and from options that are
// not NaN.
template <class T>
EXACT_INLINE Compute<T> as_stored(Compute<T> x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(x));
    return bit_cast<float>(pair);
#else
    // A CPU's NaN is an operand's or the default one, so its lower half is zero and cannot carry.
    if (kOnGpu && x != x) return x;
    const uint32_t bits = bits_of(x);
    return bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
#endif
  } else if constexpr (std::is_same_v<T, Half>) {
#ifdef __CUDA_ARCH__
    return widen(narrow<T>(x));
#else
    // One ulp of `shift` is float16's spacing at x, so the addition does the rounding. The scaling
    // then overflows from 2^16 up.
    const int32_t exponent = bits_of(x) & Format<float>::kExponent;
    const int32_t least = (127 - 14) << 23, most = (127 + 16) << 23;
    const int32_t raised = exponent < least ? least : exponent;
    const float shift = bit_cast<float>((raised > most ? most : raised) + (13 << 23));
    return flip_sign(((libm::fabs(x) + shift) - shift) * 0x1p112f * 0x1p-112f, x);
#endif
  } else {
    return x;
  }
}

// The parameter, the averages of g and g^2, and for amsgrad the running maximum of v.
template <class F>
struct AdamElement {
  F p, m, v, max_v;
};

// The step is one long chain of dependent instructions. It is split into stages because a CPU is
// faster if it runs each stage over many elements.
template <class T, bool Amsgrad, class F = Compute<T>>
struct Adam {
  static EXACT_INLINE AdamElement<F> take_gradient(const AdamScalars<F>& s, F p, F g, F m, F v,
                                                   F max_v) {
    g *= s.gradient_sign;
    if (s.decays_gradient) {
      // Not the Fma op: torch's rounds to float32 on the way to 16 bits.
      g = as_stored<T>(libm::fma(s.decay, p, g));
    } else {
      p = as_stored<T>(p * s.decay);
    }
    m = as_stored<T>(Lerp<T>::quick(m, g, s.lerp_weight).value);
    v = as_stored<T>(v * s.beta2);
    v = as_stored<T>(Addcmul<T>::quick(v, g, g, s.square_weight).value);
    if constexpr (Amsgrad) max_v = ((max_v > v) | (max_v != max_v)) ? max_v : v;
    return {p, m, v, max_v};
  }

  static EXACT_INLINE F deviation(F v, F max_v) { return as_stored<T>(root(Amsgrad ? max_v : v)); }

  static EXACT_INLINE F correct_bias(const AdamScalars<F>& s, F d) {
    return as_stored<T>(divide(d, s.root_correction));
  }

  static EXACT_INLINE F descend(const AdamScalars<F>& s, F p, F m, F d) {
    return Addcdiv<T>::quick(p, m, as_stored<T>(d + s.eps), s.step_size).value;
  }

  // The caller narrows the results.
  static EXACT_INLINE AdamElement<F> step(const AdamScalars<F>& s, F p, F g, F m, F v, F max_v) {
    AdamElement<F> x = take_gradient(s, p, g, m, v, max_v);
    x.p = descend(s, x.p, x.m, correct_bias(s, deviation(x.v, x.max_v)));
    return x;
  }
};

}  // namespace exact
