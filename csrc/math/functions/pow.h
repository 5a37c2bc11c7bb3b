// pow as an op: of floats, with an integer exponent, and of integers.
#pragma once

#include "rounded.h"

namespace exact {

// A base of the result's type, and a number for the exponent.
template <class T, class Choice>
bool has_exponent(Choice& choice, float exponent) {
  return choice.dtype(0) == kDTypeOf<T> && choice.is_number(1) &&
         choice.template number<float>(1) == exponent;
}

// A square is one IEEE operation. A cube is rounded twice in the next wider type, which changes no
// result: `verify --full` tries every base.
template <class T>
struct SquareOrCube : Signature<T, 2> {
  static constexpr bool kIsCheap = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    return has_exponent<T>(choice, 2) || has_exponent<T>(choice, 3);
  }

  static EXACT_INLINE Quick<float> quick(float x, float y) {
    using Wide = std::conditional_t<kIs16Bit<T>, float, double>;
    return {float(Wide(x) * Wide(x) * (y == 2 ? 1 : Wide(x)))};
  }
};

template <class T>
struct HalfPower : Signature<T, 2> {
  static constexpr bool kIsCheap = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    return has_exponent<T>(choice, 0.5);
  }

  // Unlike a root, it is positive for -0 and -inf.
  static EXACT_INLINE Quick<float> quick(float x, float) {
    return {root(x == -float(kInfinity) ? -x : x + 0.0f)};
  }
};

// For an exponent that float32 may not hold. A double loses the parity of a huge one, so its lowest
// byte comes as a third operand.
template <class T>
struct WholePower : Rounded<Name::pow, T, 3, double> {
  using General = Rounded<Name::pow, T, 2>;
  static constexpr bool kIsRare = true;

  template <class Choice>
  static bool accept(Choice& choice) {
    if (is_float(choice.dtype(1)) || size_of(choice.dtype(1)) <= 2) return false;
    if (choice.is_number(1) && libm::fabs(choice.template number<float>(1)) < 0x1p24f) return false;
    choice.append_lowest_byte(1);
    return true;
  }

  static EXACT_INLINE double exponent(double n, double lowest_byte) {
    return libm::fabs(n) < 0x1p39 ? n : flip_sign(0x1p39 + lowest_byte, n);
  }
  static EXACT_INLINE Quick<float> quick(double x, double n, double lowest_byte) {
    return General::quick(float(x), exponent(n, lowest_byte));
  }
  static EXACT_INLINE float slow(double x, double n, double lowest_byte) {
    return General::slow(float(x), exponent(n, lowest_byte));
  }
};

template <class T>
struct FloatPow : Rounded<Name::pow, T, 2> {
  using Shortcuts = FirstOf<SquareOrCube<T>, HalfPower<T>, WholePower<T>>;
};

// Wraps. With a negative exponent it is the real power without its fraction, and 0 for a base of 0.
template <class T>
struct IntegerPow : Signature<int64_t, 2, T> {
  static constexpr bool kExists = true, kIsRare = true;

  static EXACT_INLINE Quick<T> quick(int64_t base, int64_t exponent) {
    if (exponent < 0) {
      if (int64_t(T(base)) != 1 && int64_t(T(base)) != -1) return {0};
      exponent &= 1;
    }
    uint64_t power = 1;
    for (uint64_t square = base; exponent != 0; exponent /= 2, square *= square)
      power *= exponent % 2 ? square : 1;
    return {T(power)};
  }
};

template <class T>
using Pow = std::conditional_t<kIsFloat<T>, FloatPow<T>, IntegerPow<T>>;

}  // namespace exact
