// Floor division and remainder of int64 by a number, as a multiplication.
#pragma once

#include "integer_division.h"

namespace exact {

// For 0 <= n < 2^63, n / divisor is the high word of n * multiplier, shifted (Granlund and
// Montgomery). The divisor is 2 or more.
struct Int64Divider {
  int64_t multiplier, shift;

  static Int64Divider by(int64_t divisor) {
    const int shift = 63 - leading_zeros(divisor - 1);
    uint64_t quotient = 0, rest = uint64_t(1) << shift;  // long division of 2^(64 + shift)
    for (int i = 0; i < 64; ++i) {
      const bool digit = (rest *= 2) >= uint64_t(divisor);
      rest -= digit ? divisor : 0;
      quotient = quotient * 2 + digit;
    }
    return {int64_t(quotient + (rest != 0)), shift};
  }
};

EXACT_INLINE uint64_t high_product(uint64_t a, uint64_t b) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(a, b);
#elif defined(SYCL_LANGUAGE_VERSION)
  return sycl::mul_hi(a, b);
#else
  return uint64_t(static_cast<unsigned __int128>(a) * b >> 64);
#endif
}

// No device divides int64 quickly. The floor of a negative a / b is ~(~a / b).
template <Part kPart, class T>
struct ByDivider : Signature<T, 4> {
  static constexpr bool kExists = std::is_same_v<T, int64_t> && kPart != Part::fmod;
  static constexpr bool kIsCheap = true;
  static constexpr int kNumbers = 3;

  template <class Choice>
  static bool accept(Choice& choice) {
    if (!choice.is_number(1) || choice.number(1) < 2) return false;
    const Int64Divider divider = Int64Divider::by(choice.number(1));
    choice.insert(2, divider.multiplier);
    choice.insert(3, divider.shift);
    return true;
  }

  static EXACT_INLINE Quick<T> quick(T a, T b, T multiplier, T shift) {
    const T sign = a >> 63;
    const T floor = T(high_product(a ^ sign, multiplier) >> shift) ^ sign;
    return {kPart == Part::floor ? floor : T(uint64_t(a) - uint64_t(floor) * uint64_t(b))};
  }
};

}  // namespace exact
