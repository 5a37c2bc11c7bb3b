// Float64 sums of products of float32 values, which are exact. An addition loses at most
// 2^-53 of its result, so the sum of the magnitudes of all partial sums bounds the error.
#pragma once

#include "../../math/sums/rounding.h"
#include "../call.h"

namespace exact::routines {

struct RunningSum {
  double sum, sizes;

  EXACT_INLINE void merge(RunningSum other) {
    sum += other.sum, sizes += other.sizes + libm::fabs(sum);
  }

  // The bound has room for the roundings of `sizes`, and of sum ± error. Multiples of 2^last_bit
  // add exactly up to 2^53 of that.
  template <class T>
  EXACT_INLINE Quick<float> rounded(int last_bit = -1000) const {
    const bool is_exact = sizes < power_of_two<double>(last_bit + 52);
    return round_interval<T>(sum, (is_finite(sum) & !is_exact) ? 0x1.1p-52 * sizes : 0);
  }
};

// The products are exact, so a processor without FMA loses nothing.
template <bool HasFma>
EXACT_INLINE void add_product(double a, double b, double& sum, double& sizes) {
  sum = HasFma ? libm::fma(a, b, sum) : a * b + sum;
  sizes += libm::fabs(sum);
}

// The greatest power of two that divides all that each lane has seen.
template <int Count>
struct LastBits {
  uint32_t least[Count], bits[Count] = {};

  EXACT_INLINE LastBits() {
    for (uint32_t& own : least) own = ~0u;
  }
  EXACT_INLINE void add(int lane, float x) {
    const uint32_t key = Magnitudes::key(bits_of(x));
    least[lane] = key < least[lane] ? key : least[lane], bits[lane] |= bits_of(x);
  }
  EXACT_INLINE int operator[](int lane) const {
    const uint32_t significands = bits[lane] | 1 << 23;
    const int zeros = int(bits_of(float(int(significands & (0 - significands)))) >> 23) - 127;
    return int(least[lane] >> 24) - 150 + zeros;
  }
};

}  // namespace exact::routines
