// The functions that are built on 2^t. With k the integer nearest to t and r = t - k, that is
// 2^k (1 + rest), where rest = 2^r - 1 is a polynomial, and between -0.30 and 0.42.

template <class Number>
struct Power {
  Real scale;
  Number rest;
};

// Adding this rounds t to k, and leaves the exponent field of 2^k in the last bits.
inline constexpr double kExponentBias = kRoundingBias<double> + Format<double>::kBias;

// 2^(x factor), for an exponent within ±1000. `rest` has a relative error of 2^-37.7, and so the
// whole of 2^-39.2. A rounded factor adds 2^-46 at most, where float32 has a result.
EXACT_INLINE Power<Real> estimate_exp2(Real x, Real factor) {
  const Real biased = fma(x, factor, kExponentBias);
  const Real r = fma(x, factor, -(biased - kExponentBias));
  return {shift_left<52>(biased), r * polynomial(kExp2Double, r)};
}

// `rest` has a relative error below 2^-102.
EXACT_RARE Power<Pair> accurate_exp2(Pair t) {
  const Real biased = t.high + kExponentBias;
  const Pair r = exact_sum(t.high - (biased - kExponentBias), t.low);
  return {shift_left<52>(biased), r * polynomial(kExp2Pair, r)};
}

EXACT_INLINE Power<Pair> accurate_exp(Real x) {
  return accurate_exp2(Pair{kLog2OfE, kLog2OfELow} * x);
}

EXACT_INLINE Real value_of(Power<Real> p) { return fma(p.scale, p.rest, p.scale); }
EXACT_INLINE Pair value_of(Power<Pair> p) { return p.rest * p.scale + p.scale; }

// The sum cancels most for k = 1, which magnifies the error of `rest` to 2^-37.2. A zero keeps its
// sign.
EXACT_INLINE Real minus_one(Power<Real> p) { return fma(p.scale, p.rest, -(1 - p.scale)); }
EXACT_INLINE Pair minus_one(Power<Pair> p) { return p.rest * p.scale + exact_sum(p.scale, -1); }

template <>
struct Function<Name::exp> {
  static constexpr double kError = 0x1p-39;
  static EXACT_INLINE Real estimate(Real x) {
    return value_of(estimate_exp2(within(x, 120), kLog2OfE));
  }
  static EXACT_INLINE Pair accurate(Real x) { return value_of(accurate_exp(x)); }
};

template <>
struct Function<Name::exp2> {
  static constexpr double kError = 0x1p-39;
  static EXACT_INLINE Real estimate(Real x) { return value_of(estimate_exp2(within(x, 160), 1)); }
  static EXACT_INLINE Pair accurate(Real x) { return value_of(accurate_exp2({x, 0})); }
};

template <>
struct Function<Name::expm1> {
  static constexpr double kError = 0x1p-37;
  static EXACT_INLINE Real estimate(Real x) {
    return minus_one(estimate_exp2(within(x, 120), kLog2OfE));
  }
  static EXACT_INLINE Pair accurate(Real x) { return minus_one(accurate_exp(x)); }
};

// e / (e + 2), with e = expm1(2 x). That passes on the error of e times 2 / (e + 2), which is at
// most 1.2 where the error of e is above 2^-38.3.
template <>
struct Function<Name::tanh> {
  static constexpr double kError = 0x1p-37;
  static EXACT_INLINE Real estimate(Real x) {
    const Real e = minus_one(estimate_exp2(within(x, 20), 2 * kLog2OfE));
    return quotient(e, e + 2);
  }
  static EXACT_INLINE Pair accurate(Real x) {
    const Pair e = minus_one(accurate_exp(x + x));
    return e / (e + Real(2));
  }
};

// a / (1 + p), whose relative error is no more than that of p.
EXACT_INLINE Real over_one_plus(Real a, Power<Real> p) {
  return quotient(a, fma(p.scale, p.rest, p.scale + 1));
}
EXACT_INLINE Pair over_one_plus(Real a, Power<Pair> p) {
  return Pair{a, 0} / (p.rest * p.scale + exact_sum(p.scale, 1));
}

// Half of a subnormal x may be a midpoint. silu and gelu are above it, by too little to compute.
EXACT_INLINE Pair or_above_half(Real x, Pair result) {
  return select(magnitude(x) < 0x1p-100, Pair{x * 0.5, x * x}, result);
}

template <>
struct Function<Name::sigmoid> {
  static constexpr double kError = 0x1p-39;
  static EXACT_INLINE Real estimate(Real x) {
    return over_one_plus(1, estimate_exp2(within(x, 120), -kLog2OfE));
  }
  static EXACT_INLINE Pair accurate(Real x) { return over_one_plus(1, accurate_exp(-x)); }
};

// A large x may itself be a 16-bit midpoint, so the limit keeps the result below x.
template <>
struct Function<Name::silu> {
  static constexpr double kError = 0x1p-39;
  static EXACT_INLINE Real estimate(Real x) {
    x = at_least(x, -120);
    return over_one_plus(x, estimate_exp2(at_most(x, 50), -kLog2OfE));
  }
  static EXACT_INLINE Pair accurate(Real x) {
    return or_above_half(x, over_one_plus(x, accurate_exp(-at_most(x, 50))));
  }
};

// x / (1 + 2^t), with t = x (kGeluLinear + kGeluCubic x^2). Both terms have one sign, so t has a
// relative error of 2^-52, which adds 2^-45.
template <>
struct Function<Name::gelu_tanh> {
  static constexpr double kError = 0x1p-39;
  static EXACT_INLINE Real estimate(Real x) {
    x = at_least(x, -12);
    const Real a = at_most(x, 8);
    return over_one_plus(x, estimate_exp2(a, fma(a * a, kGeluCubic, kGeluLinear)));
  }
  static EXACT_INLINE Pair accurate(Real x) {
    const Real a = at_most(x, 8);
    const Pair factor =
        Pair{kGeluCubic, kGeluCubicLow} * (a * a) + Pair{kGeluLinear, kGeluLinearLow};
    return or_above_half(x, over_one_plus(x, accurate_exp2(factor * a)));
  }
};
