// A function as an op: the real result, rounded once.
#pragma once

#include "../op.h"
#include "rounding.h"
#include "scalar.h"

#ifdef __CUDA_ARCH__
#include "rough.h"
#endif

namespace exact {

template <Name kName, class T, class... Operands>
EXACT_INLINE Quick<float> round_estimate(Operands... operands) {
  using Function = scalar::Function<kName>;
  const double estimate = Function::estimate(operands...);
  if constexpr (kIs16Bit<T>) {
    // A midpoint is a float32, so any but the nearest one is beyond the error.
    const float nearest = float(estimate);
    return {nearest, ulps_to_midpoint<T>(nearest) != 0};
  } else {
    const float inner = float(estimate * (1 - Function::kError));
    const float outer = float(estimate * (1 + Function::kError));
    return {inner, !(libm::fabs(inner) < libm::fabs(outer))};
  }
}

template <Name kName, class... Operands>
EXACT_RARE double accurate_to_odd(Operands... operands) {
  return scalar::rounded_to_odd(scalar::Function<kName>::accurate(operands...));
}

// The CPU runs the ops that derive from this on vectors: see cpu/functions_loop.inc.
template <Name Function, class T, int Arity, class Operand = T>
struct Rounded : Signature<Operand, Arity, T> {
  static constexpr Name kName = Function;
  static constexpr bool kExists = kIsFloat<T> && sizeof(T) <= 4;
  static constexpr bool kHasSlowPath = true, kMissesOften = true, kNeedsFloat64 = true;
  static constexpr const char* kPublicName = kName == Name::gelu_tanh ? "gelu" : nullptr;

  template <class... Operands>
  static EXACT_INLINE Quick<float> quick(Operands... operands) {
    return round_estimate<kName, T>(double(operands)...);
  }

  template <class... Operands>
  static EXACT_INLINE float slow(Operands... operands) {
    return round_for<T>(accurate_to_odd<kName>(double(operands)...));
  }
};

// For an operand of the result's 16-bit type. The CPU has a table of all results.
template <Name kName, class T>
struct Of16Bits : Rounded<kName, T, 1> {
  static constexpr bool kExists = kIs16Bit<T>;

  template <class Choice>
  static bool accept(Choice& choice) {
    return choice.all_have(kDTypeOf<T>);
  }

#ifdef __CUDA_ARCH__
  static __device__ __forceinline__ Quick<float> quick(float x) {
    const auto [value, ulps] = rough::estimate<kName>(x);
    return {value, !(ulps_to_midpoint<T>(value) <= ulps)};
  }

  static EXACT_INLINE float slow(float x) {
    using Function = scalar::Function<kName>;
    const double estimate = Function::estimate(x);
    const float nearest = float(estimate);
    if (ulps_to_midpoint<T>(nearest) != 0) return nearest;
    // sigmoid and silu of many a small operand are nearer to a midpoint than float32 can tell.
    const bool is_clear = fabs(estimate - nearest) > fabs(estimate) * Function::kError;
    return is_clear ? round_for<T>(estimate) : Rounded<kName, T, 1>::slow(x);
  }
#endif
};

template <Name kName>
struct Unary {
  template <class T>
  struct Op : Rounded<kName, T, 1> {
    using Shortcuts = FirstOf<Of16Bits<kName, T>>;
    // Only an integer operand is left, under a 16-bit default dtype.
    static constexpr bool kIsRare = kIs16Bit<T>;
  };
};

}  // namespace exact
