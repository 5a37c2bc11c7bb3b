// A dot product, rounded once: what redoes a result that an estimate left open.
#pragma once

#include "../math/products/repair.h"

namespace exact::routines {

// Each product is two doubles, unless it overflows or comes near underflow.
struct DotEstimate {
  Estimate sum;
  double special = 0;  // of the terms with an infinite or NaN factor

  EXACT_INLINE void add(double a, double b) {
    const double product = a * b;
    special += (is_finite(a) & is_finite(b)) ? 0 : product;
    sum.add(product), sum.add(libm::fma(a, b, -product));
    sum.error += ((libm::fabs(product) < 0x1p-960) & (a != 0) & (b != 0)) ? 0x1p-1074 : 0;
  }

  EXACT_INLINE void merge(const DotEstimate& other) {
    sum.merge(other.sum), special += other.special;
  }
  EXACT_INLINE bool is_nan() const { return special != special; }
};

struct ExactDot : FixedSum<-2148, 2048> {
  EXACT_INLINE bool is_nan() const { return false; }

  EXACT_INLINE void add(double a, double b) {
    const Decomposed x = Decomposed::of(bits_of(a)), y = Decomposed::of(bits_of(b));
    const auto half = [](int64_t all, int i) { return i ? all >> 27 : all & ((1 << 27) - 1); };
    EXACT_KEEP_LOOP
    for (int i = 0; i < 4; ++i) {
      FixedSum::add(half(x.significand, i / 2) * half(y.significand, i % 2),
                    x.exponent + y.exponent + 27 * (i / 2 + i % 2));
    }
  }
};

// The same two for float32 factors, whose products are exact. They need far less of a GPU's stack.
struct ShortDotEstimate {
  Estimate sum;

  EXACT_INLINE void add(double a, double b) { sum.add(a * b); }
  EXACT_INLINE bool is_nan() const { return sum.high != sum.high; }
};

struct ExactShortDot : ExactProductSum {
  EXACT_INLINE void add(double a, double b) { ExactProductSum::add(a * b); }
  EXACT_INLINE bool is_nan() const { return false; }
};

template <class Sum, class Terms>
EXACT_RARE void store_exact_dot(const Terms& terms, DType dtype, void* to) {
  Sum sum;
  terms.add_to(sum);
  const FloatFields format = FloatFields::of(dtype);
  format.store(sum.rounded(1, format), to);
}

// terms.add_to(sum) calls sum.add(a, b) for each term. A zero is +0, unless it has underflowed.
template <class Terms>
EXACT_INLINE void store_dot(const DotEstimate& estimate, const Terms& terms, DType dtype,
                            void* to) {
  if (estimate.special != 0) {
    const FloatFields format = FloatFields::of(dtype);
    const uint64_t infinity = format.infinity() | (estimate.special < 0 ? format.sign() : 0);
    return format.store(estimate.special == estimate.special ? infinity : format.nan(), to);
  }
  if (!store_if_settled<double>(estimate.sum, 1, dtype, to))
    store_exact_dot<ExactDot>(terms, dtype, to);
}

template <class Terms>
EXACT_INLINE void store_dot(const Terms& terms, DType dtype, void* to) {
  DotEstimate estimate;
  terms.add_to(estimate);
  store_dot(estimate, terms, dtype, to);
}

template <class Terms>
EXACT_INLINE void store_short_dot(const Terms& terms, DType dtype, void* to) {
  ShortDotEstimate estimate;
  terms.add_to(estimate);
  if (!store_if_settled<float>(estimate.sum, 1, dtype, to))
    store_exact_dot<ExactShortDot>(terms, dtype, to);
}

}  // namespace exact::routines
