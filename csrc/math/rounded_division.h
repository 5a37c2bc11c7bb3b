// floor_divide, trunc_divide, fmod and remainder: the ops that keep integers as integers.
#pragma once

#include "float_division.h"
#include "integer_division.h"

namespace exact {

enum class Part { floor, trunc, fmod, remainder };

template <Part kPart, class T, class C = Compute<T>>
struct RoundedDivision : Signature<T, 2> {
  static constexpr bool kExists = true;
  static constexpr bool kHasSlowPath = kIsFloat<T> || integers::kHasSlowPath<T>;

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
