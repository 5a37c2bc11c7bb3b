// Maxima that a GPU takes in one instruction.
#pragma once

#include "formats.h"

namespace exact {

EXACT_INLINE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return ((b > a) | (b != b)) ? b : a;
#endif
}

EXACT_INLINE uint32_t larger_halves(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __vmaxu2(a, b);
#else
  const auto larger = [&](uint32_t half) { return (a & half) > (b & half) ? a & half : b & half; };
  return larger(0xffff) | larger(0xffff0000);
#endif
}

}  // namespace exact
