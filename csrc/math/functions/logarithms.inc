// With 2^k the power of two that is nearest to u by ratio, and s = (u - 2^k) / (u + 2^k),
// log2(u) = k + s P(s^2). The second term is at most 1/2, so the sum does not magnify its error,
// which is 2^-45.1 in doubles and below 2^-101 in pairs.

struct Binade {
  Real power, k;
};

// A k of zero is -0, which leaves the sign of a zero s.
EXACT_INLINE Binade nearest_binade(Real u) {
  const Real field = shift_right<52>(u * 1.4142135623730951);
  return {shift_left<52>(field), -(kExponentBias - with_bits_of(field, kRoundingBias<double>))};
}

EXACT_INLINE Real estimate_log2(Real difference, Real sum, Real k) {
  const Real s = quotient(difference, sum);
  return fma(s, polynomial(kLog2Double, s * s), k);
}

// For u ≥ 0 or NaN.
EXACT_INLINE Real or_infinite(Real u, Real logarithm) {
  return select(u == 0, -kInfinity, select(u == kInfinity, kInfinity, logarithm));
}

EXACT_INLINE Real estimate_log2_of_magnitude(Real u) {
  const auto [power, k] = nearest_binade(u);
  return or_infinite(u, estimate_log2(u - power, u + power, k));
}

EXACT_INLINE Real estimate_log2(Real x) {
  return select(x < 0, kNan, estimate_log2_of_magnitude(x));
}

EXACT_RARE Pair accurate_log2(Pair u) {
  const auto [power, k] = nearest_binade(u.high);
  const Pair s = exact_sum(u.high - power, u.low) / (u + power);
  return s * polynomial(kLog2Pair, s * s) + k;
}

template <>
struct Function<Name::log2> {
  static constexpr double kError = 0x1p-44;
  static EXACT_INLINE Real estimate(Real x) { return estimate_log2(x); }
  static EXACT_INLINE Pair accurate(Real x) { return accurate_log2({x, 0}); }
};

template <>
struct Function<Name::log> {
  static constexpr double kError = 0x1p-44;
  static EXACT_INLINE Real estimate(Real x) { return estimate_log2(x) * kLn2; }
  static EXACT_INLINE Pair accurate(Real x) { return accurate_log2({x, 0}) * Pair{kLn2, kLn2Low}; }
};

template <>
struct Function<Name::log10> {
  static constexpr double kError = 0x1p-44;
  static EXACT_INLINE Real estimate(Real x) { return estimate_log2(x) * kLog10Of2; }
  static EXACT_INLINE Pair accurate(Real x) {
    return accurate_log2({x, 0}) * Pair{kLog10Of2, kLog10Of2Low};
  }
};

// 1 + x may be rounded, so it only chooses k. The difference comes from x itself.
template <>
struct Function<Name::log1p> {
  static constexpr double kError = 0x1p-44;
  static EXACT_INLINE Real estimate(Real x) {
    const Real u = x + 1;
    const auto [power, k] = nearest_binade(u);
    const Real logarithm = estimate_log2(x - (power - 1), u + power, k) * kLn2;
    return select(u < 0, kNan, or_infinite(u, logarithm));
  }
  static EXACT_INLINE Pair accurate(Real x) {
    return accurate_log2(exact_sum(x, 1)) * Pair{kLn2, kLn2Low};
  }
};
