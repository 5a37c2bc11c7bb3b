// floor_divide, trunc_divide, fmod and remainder: the ops that keep integers as integers.
#pragma once

#include "divider.h"
#include "float_division.h"
#include "integer_division.h"

namespace exact {

// A quotient of bfloat16 values that is not an integer is at least 2^-8 away from one, so float32
// can round it up to an integer only from 2^16 on. That never changes the bfloat16 result: the
// tests try all significands.
template <class T>
struct UncheckedTrunc : Signature<T, 2> {
  static constexpr bool kExists = std::is_same_v<T, BFloat16>, kIsCheap = true, kIsForCpu = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    return choice.all_have(kDTypeOf<T>);
  }

  static EXACT_INLINE Quick<float> quick(float a, float b) { return {libm::trunc(a / b)}; }
};

// Truncates the rounded quotient, which is right unless that was rounded to an integer: rounding
// never passes one. The residual is a multiple of the least subnormal, so it is zero only if that
// integer is the true quotient. It is NaN only for a zero divisor or an operand that is not finite.
template <class T, class F = Compute<T>>
struct HopefulTrunc : Signature<T, 2> {
  static constexpr bool kIsCheap = true, kIsForCpu = true;
  static constexpr bool kHasSlowPath = true, kSlowPathVectorises = true;

  template <class Choice>
  static bool accept(Choice&) {
    return true;
  }

  static EXACT_INLINE Quick<F> quick(F a, F b) {
    const F quotient = a / b, whole = libm::trunc(quotient);
    return {whole, bool((whole != quotient) | !(libm::fabs(libm::fma(-whole, b, a)) > 0))};
  }

  // For a quotient that was rounded to an integer. That is the answer unless it was rounded up.
  // Then the answer is one less or, from 2^p up, found as in floats::slow_floor.
  static EXACT_INLINE F slow(F a, F b) {
    const F divisor = libm::fabs(b), quotient = libm::fabs(a) / divisor;
    const F rest = libm::fma(-quotient, divisor, libm::fabs(a));
    const F half_gap = (quotient - bit_cast<F>(bits_of(quotient) - 1)) / 2;
    const bool steps = (rest < 0) & (libm::fma(half_gap, divisor, rest) < divisor);
    const F lower = quotient - (half_gap > 1 ? half_gap : F(1));
    return flip_sign(steps ? lower : quotient, flip_sign(a, b));
  }
};

template <Part kPart, class T, class C = Compute<T>>
struct RoundedDivision : Signature<T, 2> {
  using Shortcuts =
      std::conditional_t<kPart == Part::trunc, FirstOf<UncheckedTrunc<T>, HopefulTrunc<T>>,
                         FirstOf<ByDivider<kPart, T>>>;
  static constexpr bool kExists = true, kDividesIntegers = !kIsFloat<T>;
  static constexpr bool kHasSlowPath = kIsFloat<T> || integers::kHasSlowPath<T>;
  static constexpr bool kSlowPathVectorises = kIsFloat<T>;
  static constexpr const char* kPublicName =
      kPart == Part::trunc ? "div(rounding_mode='trunc')" : nullptr;

  static EXACT_INLINE Quick<C> quick(C a, C b) {
    if constexpr (!kIsFloat<T>) {
      auto division = integers::quick_division(a, b);
      return {part_of(division.value), division.holds};
    } else if constexpr (kPart == Part::floor) {
      return floats::quick_floor(a, b);
    } else if constexpr (kPart == Part::trunc) {
      return floats::quick_trunc(a, b);
    } else {
      Quick<C> rest = floats::quick_fmod(a, b);
      return {with_sign(rest.value, b), rest.holds};
    }
  }

  static EXACT_INLINE C slow(C a, C b) {
    if constexpr (!kIsFloat<T>) {
      return part_of(integers::slow_division(a, b));
    } else if constexpr (kPart == Part::floor) {
      return floats::slow_floor(a, b);
    } else if constexpr (kPart == Part::trunc) {
      return floats::slow_trunc(a, b);
    } else {
      return with_sign(floats::slow_fmod(a, b), b);
    }
  }

 private:
  template <class W>
  static EXACT_INLINE T part_of(const integers::Division<W>& division) {
    switch (kPart) {
      case Part::floor: return T(division.floor());
      case Part::trunc: return T(division.quotient);
      case Part::fmod: return T(division.remainder);
      default: return T(division.modulus());
    }
  }

  static EXACT_INLINE C with_sign(C rest, C b) {
    return kPart == Part::remainder ? floats::remainder_from_fmod(rest, b) : rest;
  }
};

template <class T>
using FloorDivide = RoundedDivision<Part::floor, T>;
template <class T>
using TruncDivide = RoundedDivision<Part::trunc, T>;
template <class T>
using Fmod = RoundedDivision<Part::fmod, T>;
template <class T>
using Remainder = RoundedDivision<Part::remainder, T>;

}  // namespace exact
