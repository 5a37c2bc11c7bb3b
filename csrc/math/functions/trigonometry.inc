// sin(x) = ±sin(pi r), with r = x / pi - k for the nearest integer k. For cos, k is an integer less
// one half. Where k is not 0, no float32 has an |r| below 2^-32.
//
// A huge x is a multiple of 2^(8 i), so 1 / pi matters only modulo 2^(1 - 8 i). That keeps the
// product below 2^33, and two parts of the constant give r to 2^-71: a relative 2^-39 at the least
// r. Below 2^20 they give it to a relative 2^-52, and the polynomial's 2^-43.9 remains.

template <bool kIsCosine>
struct Sinusoid {
  static constexpr double kError = 0x1p-38;

  static EXACT_INLINE Real estimate(Real x) {
    Real high = kInversePiHigh[0], middle = kInversePiMiddle[0];
    if (__builtin_expect(any((magnitude(x) >= 0x1p32) & (magnitude(x) < kInfinity)), 0))
      high = look_up(kInversePiHigh, entry(x)), middle = look_up(kInversePiMiddle, entry(x));
    const auto [k, sign] = nearest_zero(x, high);
    const Real r = fma(x, middle, fma(x, high, -k));
    return flip_sign(r * polynomial(kSineDouble, r * r), sign);
  }

  static EXACT_INLINE Pair accurate(Real x) {
    const Real i = entry(x), high = look_up(kInversePiHigh, i);
    const auto [k, sign] = nearest_zero(x, high);
    const Pair first = exact_product(x, high);
    const Pair rest = Pair{look_up(kInversePiMiddle, i), look_up(kInversePiLow, i)} * x;
    const Pair r = normalised(exact_sum(first.high, -k) + first.low + rest);
    return r * polynomial(kSinePair, r * r) * flip_sign(1, sign);
  }

 private:
  struct Zero {
    Real k, sign;
  };

  static EXACT_INLINE Zero nearest_zero(Real x, Real inverse_pi) {
    constexpr double kBias = kRoundingBias<double>;
    const Real biased = kIsCosine ? fma(x, inverse_pi, 0.5) + kBias : fma(x, inverse_pi, kBias);
    return {kIsCosine ? (biased - kBias) - 0.5 : biased - kBias, shift_left<63>(biased)};
  }

  // Its last four bits are (exponent - 24) / 8.
  static EXACT_INLINE Real entry(Real x) {
    return shift_right<55>(at_least(magnitude(x), 0x1p24) * 0x1p-23);
  }
};

template <>
struct Function<Name::sin> : Sinusoid<false> {};
template <>
struct Function<Name::cos> : Sinusoid<true> {};
