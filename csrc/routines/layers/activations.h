// Activations and their gradients in one pass. Each takes the float32 steps of its formula in
// rules/activations.py or _defs/functions.py, which remains for other operands and for autograd.
#pragma once

#include "../../math/functions/rounded.h"
#include "../any_float.h"

namespace exact::routines {

// The steps that may be left open, from their estimates or else with more precision.
template <bool IsQuick>
struct RoundedFunctions {
  bool holds = true;

  template <Name kName, class T = float>
  EXACT_INLINE float of(float x) {
    Quick<float> quick = Rounded<kName, T, 1>::quick(x);
    if constexpr (IsQuick) holds &= quick.holds;
    return IsQuick || quick.holds ? quick.value : Rounded<kName, T, 1>::slow(x);
  }
};

// As a product in the block: one rounding, and a zero keeps its sign.
EXACT_INLINE float through_sigmoid(float g, float result) {
  return g * libm::fma(result, -result, result);
}
EXACT_INLINE float through_tanh(float g, float result) {
  return g * libm::fma(result, -result, 1.0f);
}

// Those from silu_backward on have a rounded function among their steps.
// clang-format off
#define EXACT_ACTIVATIONS(X)                                                                       \
  X(hardsigmoid) X(hardsigmoid_backward) X(hardswish) X(hardswish_backward) X(hardtanh_backward)   \
  X(leaky_relu) X(leaky_relu_backward) X(sigmoid_backward) X(tanh_backward)                        \
  X(silu_backward) X(gelu_backward) X(gelu_tanh_backward)
// clang-format on

#define X(name) name,
enum class Activation : int32_t { EXACT_ACTIVATIONS(X) };
#undef X

// A gradient's operands are g and x. The others have x twice.
template <Activation Which, int Count>
struct Activate {
  static constexpr int kLeastBlocks = 3;

  AnyFloats first, second, out;
  int64_t count;
  float numbers[2];

  template <class Functions>
  static EXACT_INLINE float of(float g, float x, float a, float b, Functions& rounded) {
    using A = Activation;
    constexpr float kLinear = 1.5957691216057308, kCubic = 1.5957691216057308 * 0.044715;
    if constexpr (Which == A::hardsigmoid || Which == A::hardswish) {
      const float gate = divide(clamp(x + 3, 0.0f, 6.0f), 6.0f);
      return Which == A::hardswish ? x * gate : gate;
    } else if constexpr (Which == A::hardsigmoid_backward) {
      const float slope = divide(g, 6.0f);
      return libm::fabs(x) < 3 ? slope : 0;
    } else if constexpr (Which == A::hardswish_backward) {
      const float between = g * (divide(x, 3.0f) + 0.5f);
      return x <= -3 ? 0 : x < 3 ? between : g;
    } else if constexpr (Which == A::hardtanh_backward) {
      return ((x <= a) | (x >= b)) ? 0 : g;
    } else if constexpr (Which == A::leaky_relu || Which == A::leaky_relu_backward) {
      return g * (x > 0 ? 1 : a);
    } else if constexpr (Which == A::sigmoid_backward) {
      return through_sigmoid(g, x);
    } else if constexpr (Which == A::tanh_backward) {
      return through_tanh(g, x);
    } else if constexpr (Which == A::silu_backward) {
      const float s = rounded.template of<Name::sigmoid>(x);
      return g * libm::fma(libm::fma(s, -s, s), x, s);
    } else if constexpr (Which == A::gelu_backward) {
      const float erf = rounded.template of<Name::erf>(x * float(0.7071067811865476));
      const float bell = rounded.template of<Name::exp>(x * x * -0.5f);
      return g * libm::fma(x * bell, float(0.3989422804014327), libm::fma(erf, 0.5f, 0.5f));
    } else {
      const float s = rounded.template of<Name::sigmoid>(x * libm::fma(x * x, kCubic, kLinear));
      const float slope = libm::fma(x * x, float(3 * (1.5957691216057308 * 0.044715)), kLinear);
      return g * libm::fma(libm::fma(s, -s, s) * x, slope, s);
    }
  }

  static EXACT_RARE float redo(float g, float x) {
    RoundedFunctions<false> rounded;
    return of(g, x, 0, 0, rounded);
  }

  EXACT_INLINE void operator()(int64_t run) const {
    const AnyFloats::Patch patch{run * Count, int(lesser(Count, count - run * Count))};
    float g[1][Count], x[1][Count], y[1][Count];
    first.load(patch, g), second.load(patch, x);
    uint32_t is_open[Count];
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) {
      RoundedFunctions<true> rounded;
      y[0][c] = of(g[0][c], x[0][c], numbers[0], numbers[1], rounded), is_open[c] = !rounded.holds;
    }
    if constexpr (Which >= Activation::silu_backward) {
      const bool any = any_of(is_open);
      EXACT_UNROLL_ALL_ON_GPU
      for (int c = 0; c < Count; ++c) {
        if (any && is_open[c]) y[0][c] = redo(g[0][c], x[0][c]);
      }
    }
    out.store(patch, y);
  }
};

// The options are the bits of the numbers that a formula takes.
template <class Backend>
void activation(const Call& call, Backend& backend) {
  constexpr int kLanes = kOnGpu ? 8 : 32;
  const std::vector<View>& all = call.tensors;
  for (const View& view : all)
    require(view.dtype != DType::float64 && lie_alike(view, all[2]),
            "it is for short floats in one dense layout");
  const int64_t count = count_of(all[2]);
#define X(name)                                                                         \
  if (call.variant == #name) {                                                          \
    const Activate<Activation::name, kLanes> kernel{                                    \
        all[0], all[1], all[2], count, {float(call.number(0)), float(call.number(1))}}; \
    return each(backend, kernel, runs_of(count, kLanes), 4 * kLanes);                   \
  }
  EXACT_ACTIVATIONS(X)
#undef X
  require(false, "there is no such activation");
}

}  // namespace exact::routines
