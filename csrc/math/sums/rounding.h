// From an estimate to its result, if all that it leaves possible rounds alike.
#pragma once

#include "../op.h"
#include "estimate.h"

namespace exact {

// What a sum is divided by: 1, or the count of a mean.
struct Divisor {
  int64_t count;
  double inverse;
  double slack;  // of a product by `inverse`, relative

  static Divisor of(int64_t count) {
    return {count, 1 / double(count), (count & (count - 1)) == 0 ? 0 : 0x1p-50};
  }
};

// With +0 for a zero. Float32 has over twice the bits of a 16-bit type, so narrowing the sum of two
// such values rounds as once would.
template <class F>
EXACT_INLINE F sum_of_two(F a, F b) {
  return (a + b) + 0;
}

// A float that T rounds as it would x. For 16 bits that is x rounded to odd at 13 bits, which
// float32 holds wherever the result is not zero.
template <class T>
EXACT_INLINE float float_for(double x) {
  if constexpr (kIs16Bit<T>) {
    constexpr uint64_t kDropped = (uint64_t(1) << 40) - 1;
    const uint64_t bits = bits_of(x);
    x = bit_cast<double>((bits | ((bits & kDropped) + kDropped)) & ~kDropped);
  }
  return float(x);
}

template <class T>
EXACT_INLINE auto stored_bits(Compute<T> x) {
  if constexpr (kIs16Bit<T>) {
    return narrow<T>(x).bits;
  } else {
    return bits_of(x);
  }
}

// `value` is narrowed to T in the end. `error` must have room for the roundings of x ± error.
template <class T>
EXACT_INLINE Quick<float> round_interval(double x, double error) {
  const float lower = float_for<T>(x - error), upper = float_for<T>(x + error);
  return {lower, stored_bits<T>(lower) == stored_bits<T>(upper)};
}

// For float32 terms. It is branch-free, and leaves a tie open unless `high` alone is the sum.
template <class T>
EXACT_INLINE Quick<float> round_quickly(Estimate sum, Divisor divisor) {
  const bool finite = is_finite(sum.high);
  const double x = (finite ? sum.high + sum.low : sum.high) * divisor.inverse;
  const double slack = ((sum.low == 0) & (sum.error == 0)) ? divisor.slack : 0x1p-50;
  const double error = 2 * sum.error * divisor.inverse + slack * libm::fabs(x);
  return round_interval<T>(x, finite ? error : 0);
}

template <class T>
EXACT_INLINE Compute<T> round_pair(double high, double low) {
  if constexpr (std::is_same_v<T, double>) {
    return high + low;
  } else {
    auto sum = two_sum(high, low);
    const uint64_t truncated = bits_of(sum.sum) - (flip_sign(sum.error, sum.sum) < 0);
    return float_for<T>(bit_cast<double>(truncated | (libm::fabs(sum.error) > 0)));
  }
}

// It settles all that the estimate can. Float64 terms may have overflowed on the way.
template <class T>
EXACT_INLINE Quick<Compute<T>> round_carefully(Estimate sum, int64_t count) {
  if (count != 1) sum = sum.over(double(count));
  const double error = sum.error == 0 ? 0 : 2 * sum.error + 0x1p-51 * libm::fabs(sum.low);
  const auto lower = round_pair<T>(sum.high, sum.low - error);
  const auto upper = round_pair<T>(sum.high, sum.low + error);
  const bool finite = is_finite(sum.high) && is_finite(sum.low) && is_finite(error);
  return {lower, finite && stored_bits<T>(lower) == stored_bits<T>(upper)};
}

// Stores the result at `to` if the estimate settles it. F is the terms' compute type.
template <class F>
EXACT_RARE bool store_if_settled(Estimate sum, int64_t count, DType dtype, void* to) {
  const bool is_special = std::is_same_v<F, float> && !is_finite(sum.high);
  const auto store = [&](auto* out) {
    using T = std::remove_pointer_t<decltype(out)>;
    const auto result = round_carefully<T>(sum, count);
    if (is_special || result.holds) *out = narrow<T>(is_special ? sum.high : result.value);
    return is_special || result.holds;
  };
  switch (dtype) {
    case DType::float16: return store(static_cast<Half*>(to));
    case DType::bfloat16: return store(static_cast<BFloat16*>(to));
    case DType::float32: return store(static_cast<float*>(to));
    default: return store(static_cast<double*>(to));
  }
}

// The same for terms of type T, with the usual case inline.
template <class T>
EXACT_INLINE bool store_estimate(Estimate sum, Divisor divisor, DType dtype, void* to) {
  if constexpr (!std::is_same_v<T, double>) {
    const auto quick = round_quickly<T>(sum, divisor);
    if (__builtin_expect(quick.holds && dtype == kDTypeOf<T>, 1)) {
      *static_cast<T*>(to) = narrow<T>(quick.value);
      return true;
    }
  }
  return store_if_settled<Compute<T>>(sum, divisor.count, dtype, to);
}

}  // namespace exact
