// What differs between the host compiler, nvcc and icpx, and what each of them must promise.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef SYCL_LANGUAGE_VERSION
#include <sycl/sycl.hpp>
#endif

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || \
    (defined(__GCC_IEC_559) && __GCC_IEC_559 == 0 && !defined(__CUDACC__))
#error "exact-ops needs IEEE 754 arithmetic: remove the fast-math compiler options"
#endif
static_assert(FLT_EVAL_METHOD == 0, "exact-ops cannot be built with excess precision (x87)");

#ifdef __CUDACC__
#define EXACT_INLINE __host__ __device__ __forceinline__
#define EXACT_RARE __host__ __device__ inline __noinline__
#else
#define EXACT_INLINE inline __attribute__((always_inline))
#define EXACT_RARE inline __attribute__((noinline))
#endif

// An array of constants that device code may read.
#ifdef __CUDA_ARCH__
#define EXACT_TABLE [[maybe_unused]] static __device__ constexpr
#else
#define EXACT_TABLE inline constexpr
#endif

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define EXACT_UNROLL _Pragma("unroll")
#define EXACT_KEEP_LOOP _Pragma("unroll 1")
#elif defined(__CUDACC__)
#define EXACT_UNROLL
#define EXACT_KEEP_LOOP
#else
#define EXACT_UNROLL _Pragma("GCC unroll 16")
#define EXACT_KEEP_LOOP _Pragma("GCC unroll 1")
#endif

namespace exact {

#ifdef SYCL_LANGUAGE_VERSION
namespace libm = sycl;
// Arc A-series cards have no float64, so an op may use it only for a float64 result, or if it sets
// kNeedsFloat64.
inline constexpr bool kMayUseDouble = false;
#else
namespace libm = std;
inline constexpr bool kMayUseDouble = true;
#endif

#if defined(__CUDACC__) || defined(SYCL_LANGUAGE_VERSION)
inline constexpr bool kOnGpu = true;
#else
inline constexpr bool kOnGpu = false;
#endif

template <class To, class From>
EXACT_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

EXACT_INLINE int leading_zeros(uint64_t nonzero) {
#ifdef __CUDA_ARCH__
  return __clzll(nonzero);
#else
  return __builtin_clzll(nonzero);
#endif
}

// a / b, correctly rounded.
template <class F>
EXACT_INLINE F divide(F a, F b) {
#ifdef __CUDA_ARCH__
  // div.rn calls a slow subroutine for a zero dividend, and half of a ReLU's output is zero.
  // 0 / b is 0 * (t / b) for any t > 0 that is small enough to keep t / b finite for b != 0.
  const bool zero = a == 0;
  const F quotient = (zero ? F(sizeof(F) == 4 ? 0x1p-30 : 0x1p-60) : a) / b;
  return zero ? a * quotient : quotient;
#else
  return a / b;
#endif
}

// The square root, correctly rounded.
template <class F>
EXACT_INLINE F root(F a) {
#ifdef __CUDA_ARCH__
  const F result = libm::sqrt(a == 0 ? F(1) : a);  // sqrt.rn has the same subroutine for zero
  return a == 0 ? a : result;
#else
  return libm::sqrt(a);
#endif
}

// 1 / a to a relative 2^-23 in float32 and 2^-53 in float64, if neither is subnormal.
template <class F>
EXACT_INLINE F estimate_reciprocal(F a) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(F) == 4) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(a));
    return inverse;
  }
#endif
  return 1 / a;
}

// a * b + c, limited to [0, 1]. NaN gives 0.
template <class F>
EXACT_INLINE F saturated_fma(F a, F b, F c) {
  const F fused = libm::fma(a, b, c);
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(F) == 4) return __saturatef(fused);
#endif
  const F positive = fused > 0 ? fused : 0;
  return positive < 1 ? positive : 1;
}

// NaN stays, and -0 counts as less than +0. No bound is -0.
template <class F>
EXACT_INLINE F clamp(F x, F least, F most) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(F) == 4) {
    asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+f"(x) : "f"(least), "f"(most));
    return x;
  }
#endif
  x = x <= least ? least : x;
  return most < x ? most : x;
}

// 1 / sqrt(a) to a relative 2^-22 in float32 and 2^-52 in float64; exact on special values.
template <class F>
EXACT_INLINE F estimate_rsqrt(F a) {
#ifdef __CUDA_ARCH__
  return ::rsqrt(a);
#else
  return 1 / libm::sqrt(a);
#endif
}

}  // namespace exact
