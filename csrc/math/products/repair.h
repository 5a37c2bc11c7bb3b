// What redoes a result that its estimate left open: an Estimate of the terms, which has about 100
// bits, and if that is not enough, their exact sum.
#pragma once

#include "../sums/long_sum.h"
#include "estimate.h"

namespace exact {

// In an operand that hides, -0 stands for a term that is absent, whatever the other factor is.
struct Hiding {
  bool in_a = false, in_b = false;

  EXACT_INLINE bool any() const { return in_a || in_b; }

  EXACT_INLINE double term(float a, float b) const {
    constexpr uint32_t kHidden = Format<float>::kSign;
    const bool is_hidden = (in_a & (bits_of(a) == kHidden)) | (in_b & (bits_of(b) == kHidden));
    return is_hidden ? 0 : double(a) * double(b);
  }
};

// The last of a float64's 53 bits lies at 2^-350 for the least product. A term that is not
// finite has settled its result already, and would lie beyond the limbs.
struct ExactProductSum : FixedSum<-352, 256> {
  EXACT_INLINE void add(double term) {
    if (term != 0 && is_finite(term)) FixedSum::add(term);
  }
};

}  // namespace exact
