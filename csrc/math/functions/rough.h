// For 16-bit operands on an NVIDIA GPU: float32 estimates, from the hardware's approximations.
//
// Each comes with a bound on its error in ulps, and counts only if no midpoint is that near. PTX
// promises ex2 to a relative 2^-22, rcp to 2^-23, and lg2 to 2^-22, which is absolute from 1/2 to
// 2. A relative 2^-24 is at most one ulp. The quick tier of `verify` tries every operand.
#pragma once

#include "names.h"

namespace exact::rough {

struct Estimate {
  float value, ulps;
};

template <size_t N>
__device__ __forceinline__ float polynomial(const float (&coefficients)[N], float x) {
  float sum = coefficients[N - 1];
  EXACT_UNROLL
  for (size_t i = 2; i <= N; ++i) sum = fmaf(sum, x, coefficients[N - i]);
  return sum;
}

__device__ __forceinline__ float exp2(float t) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(t));
  return t;
}

__device__ __forceinline__ float log2_of_normal(float u) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(u));
  return u;
}

// These leave a NaN as it is.
__device__ __forceinline__ float at_least(float x, float least) { return x < least ? least : x; }
__device__ __forceinline__ float at_most(float x, float most) { return x > most ? most : x; }

// The square of a root reaches the subnormals. A rounded t adds 0.9 |t| ulps.
__device__ __forceinline__ Estimate exp2_of_product(float x, float factor) {
  const float half_t = x * (factor / 2), root = exp2(half_t);
  return {root * root, fmaf(fminf(fabsf(half_t), 80), 2, 12)};
}

// For any float32 x ≤ 0, to a relative 6 · 2^-24: ex2 loses 4 and the last step 1, and what t's
// rounding lost is put back to 2^-32. Results that would be subnormal are zero.
__device__ __forceinline__ float exp_of_nonpositive(float x) {
  constexpr float kHigh = kLn2, kLow = kLn2 - kHigh;
  const float limited = at_least(x, -120), t = limited * float(kLog2OfE), power = exp2(t);
  return fmaf(power, fmaf(t, -kLow, fmaf(t, -kHigh, limited)), power);
}

// The subtraction magnifies an error 2.6 times at most.
__device__ __forceinline__ Estimate expm1(float x) {
  const float t = x * float(kLog2OfE);
  const float value = fabsf(x) < 0.5f ? x * polynomial(kExpm1Float, x) : exp2(t) - 1;
  return {value, fminf(fabsf(t), 160) + 16};
}

// a / (1 + 2^(2 half_t)). If t is positive, that is a h^2 / (1 + h^2) with h = 2^-half_t.
__device__ __forceinline__ Estimate over_one_plus(float a, float half_t, float ulps_for_each) {
  const float h = exp2(-fabsf(half_t)), factor = half_t > 0 ? h : 1;
  return {(a * factor) * (factor * estimate_reciprocal(fmaf(h, h, 1))),
          fmaf(fminf(fabsf(half_t), 80), ulps_for_each, 20)};
}

// log2(1 + f) times the factor, given lg2 of that sum. Where lg2 serves, it is 0.32 or more, and so
// within 13 ulps.
__device__ __forceinline__ Estimate logarithm(float f, float lg2, float factor) {
  const float s = f * estimate_reciprocal(f + 2);
  return {(fabsf(f) < 0.25f ? s * polynomial(kLog2Float, s * s) : lg2) * factor, 18};
}

// As in trigonometry.inc. Below 2^10, two floats of 1 / pi give r to 2^-37, and no 16-bit operand
// has an r below 2^-17.
template <bool kIsCosine>
__device__ __forceinline__ Estimate sinusoid(float x) {
  constexpr float kBias = kRoundingBias<float>;
  const float high = kInversePiFloat[0];
  const float biased = kIsCosine ? fmaf(x, high, 0.5f) + kBias : fmaf(x, high, kBias);
  const float k = kIsCosine ? (biased - kBias) - 0.5f : biased - kBias;
  const float r = fmaf(x, kInversePiFloat[1], fmaf(x, high, -k));
  const float value = r * polynomial(kSineFloat, r * r);
  const bool is_large = fabsf(x) >= 0x1p10f && is_finite(x);
  return {bit_cast<float>(bits_of(value) ^ bits_of(biased) << 31), is_large ? 0x1p20f : 24};
}

template <Name kName>
__device__ __forceinline__ Estimate estimate(float x) {
  constexpr float kHalfLog2OfE = kLog2OfE / 2;
  if constexpr (kName == Name::exp || kName == Name::exp2) {
    return exp2_of_product(x, kName == Name::exp ? kLog2OfE : 1);
  } else if constexpr (kName == Name::expm1) {
    return expm1(x);
  } else if constexpr (kName == Name::tanh) {
    const float e = expm1(at_most(x + x, 20)).value;
    return {e * estimate_reciprocal(e + 2), 32};
  } else if constexpr (kName == Name::sigmoid) {
    return over_one_plus(1, x * -kHalfLog2OfE, 2);
  } else if constexpr (kName == Name::silu) {
    return over_one_plus(at_least(x, -120), x * -kHalfLog2OfE, 2);
  } else if constexpr (kName == Name::gelu_tanh) {
    const float half_t = x * fmaf(x * x, float(kGeluCubic / 2), float(kGeluLinear / 2));
    return over_one_plus(at_least(x, -12), half_t, 5);
  } else if constexpr (kName == Name::log || kName == Name::log2 || kName == Name::log10) {
    const float factor = kName == Name::log ? kLn2 : kName == Name::log10 ? kLog10Of2 : 1;
    return logarithm(x - 1, __log2f(x), factor);
  } else if constexpr (kName == Name::log1p) {
    return logarithm(x, log2_of_normal(x + 1), kLn2);
  } else if constexpr (kName == Name::sin || kName == Name::cos) {
    return sinusoid<kName == Name::cos>(x);
  } else if constexpr (kName == Name::erf) {
    x = clamp(x, -4.0f, 4.0f);
    const float below = polynomial(kErfFloatBelow, x * x);
    return {x * polynomial(kErfFloatAbove, x * x) * estimate_reciprocal(below), 20};
  } else {
    static_assert(kName == Name::gelu);
    const float a = at_most(fabsf(x), 15), root = exp2(a * a * (-kHalfLog2OfE / 2));
    const float below = polynomial(kTailFloatBelow, a);
    const float tail = a * polynomial(kTailFloatAbove, a) * estimate_reciprocal(below);
    return {fmaf(-root, root * tail, x < 0 ? 0 : x), fmaf(a, a, 28)};
  }
}

}  // namespace exact::rough
