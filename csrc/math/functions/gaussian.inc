// erf and gelu, each from one quotient of polynomials. Their large terms are all positive, so
// roundings add next to nothing to the errors in coefficients.h.

// From 4 up, the result rounds to 1.
template <>
struct Function<Name::erf> {
  static constexpr double kError = 0x1p-40;
  static EXACT_INLINE Real estimate(Real x) {
    x = within(x, 4);
    const Real square = x * x;
    return quotient(x * polynomial(kErfDoubleAbove, square), polynomial(kErfDoubleBelow, square));
  }
  static EXACT_INLINE Pair accurate(Real x) {
    const Pair square{x * x, 0};
    return polynomial(kErfPairAbove, square) * x / polynomial(kErfPairBelow, square);
  }
};

// max(x, 0) - a Phi(-a), with a = |x|. The second term is at most half of the first, if that is not
// zero, and has the errors of the exponential and the quotient: 2^-39.2 + 2^-39.6. From 15 up it
// is below every float32.
template <>
struct Function<Name::gelu> {
  static constexpr double kError = 0x1.ap-39;
  static EXACT_INLINE Real estimate(Real x) {
    const Real a = at_most(magnitude(x), 15);
    const Real bell = value_of(estimate_exp2(a * a, -kLog2OfE / 2));
    const Real tail =
        quotient(a * polynomial(kTailDoubleAbove, a), polynomial(kTailDoubleBelow, a));
    return fma(-bell, tail, select(x < 0, 0, x));
  }
  static EXACT_INLINE Pair accurate(Real x) {
    const Real a = at_most(magnitude(x), 15);
    const Pair bell = value_of(accurate_exp(a * a * -0.5));
    const Pair tail = polynomial(kTailPairAbove, {a, 0}) / polynomial(kTailPairBelow, {a, 0});
    return or_above_half(x, bell * tail * -a + select(x < 0, 0, x));
  }
};
