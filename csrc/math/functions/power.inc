// pow(x, y) = ±2^t, with t = y log2|x|. Where float32 has a result, |t| ≤ 150, so a relative error
// of the logarithm is magnified 104 times at most. That gives 2^-38.3 + 2^-39.2 for the estimate,
// and less than kPairError for the pair.
//
// There are too many pairs of operands to try. So a pair that is within its error of a midpoint is
// either shown to be exact, or is placed by fixed_point.h.

template <>
struct Function<Name::pow> {
  static constexpr double kError = 0x1p-37, kPairError = 0x1p-90;

  static EXACT_INLINE Real estimate(Real x, Real y) {
    // Any larger y is even, and takes every x but ±1 out of range.
    y = within(y, 0x1p40);
    const Real t = y * estimate_log2_of_magnitude(magnitude(x));
    const Real size = value_of(estimate_exp2(within(t, 200), 1));
    const Real otherwise = select((x < 0) & (x > -kInfinity), kNan, size);
    const Real result = select(is_whole(y), flip_sign(size, sign_if_odd(x, y)), otherwise);
    return select((x == 1) | (y == 0), 1, result);
  }

  static EXACT_INLINE Pair accurate(Real x, Real y) {
    const Real base = magnitude(x);
    const Pair t = accurate_log2({base, 0}) * y;
    const Power<Pair> power = accurate_exp2(t);
    const Exact exact = by_roots_and_products(base, y);
    Pair size = select(exact.holds, Pair{exact.value, 0}, normalised(value_of(power)));
    // A midpoint has 25 bits at most. None is 1, where the results of a tiny y gather.
    const Real cut = size.high * (1 + 0x1p28);
    const Mask is_close = (cut - (cut - size.high) == size.high) & (size.high != 1) &
                          (magnitude(size.low) < size.high * kPairError) &
                          (magnitude(t.high) < 151);
    const Mask of_two = (nearest_binade(base).power == base) & (power.rest.high == 0);
    const Mask is_open = is_close & !(exact.holds | of_two);
    if (any(is_open)) {
      const Real side = side_of_power_where(is_open, base, y, size.high);
      size.low = select(is_open, side * size.high * kPairError, size.low);
    }
    return size * flip_sign(1, sign_if_odd(x, y));
  }

 private:
  struct Exact {
    Real value;
    Mask holds;
  };

  static EXACT_INLINE Mask is_whole(Real y) {
    const Real biased = y + kRoundingBias<double>;
    return biased - kRoundingBias<double> == y;
  }

  static EXACT_INLINE Real sign_if_odd(Real x, Real whole) {
    return common_bits(x, shift_left<63>(whole + kRoundingBias<double>));
  }

  // Unless x is a power of two, an x^y of 25 bits is b^n, for an odd b ≥ 3 whose 2^k-th power is
  // the odd part of x. Then k ≤ 3 and n ≤ 15, so y is a sum of some of 8, 4, 2, 1, 1/2, 1/4 and
  // 1/8. Each step toward it is exact, and the residuals show when all are.
  static EXACT_INLINE Exact by_roots_and_products(Real x, Real y) {
    Real factors[7], faults[7];
    factors[3] = x, faults[3] = 0;
    for (int i = 1; i <= 3; ++i) {
      const Pair square = exact_product(factors[4 - i], factors[4 - i]);
      factors[3 - i] = square.high, faults[3 - i] = faults[4 - i] + magnitude(square.low);
      const Real root = factors[3 + i] = square_root(factors[2 + i]);
      faults[3 + i] = faults[2 + i] + magnitude(fma(root, root, -factors[2 + i]));
    }
    Real value = 1, fault = 0, left = y;
    double step = 8;
    EXACT_KEEP_LOOP
    for (int i = 0; i < 7; ++i, step /= 2) {
      const Mask takes = left >= step;
      const Pair product = exact_product(value, factors[i]);
      value = select(takes, product.high, value);
      fault = select(takes, fault + faults[i] + magnitude(product.low), fault);
      left = select(takes, left - step, left);
    }
    return {value, Mask((left == 0) & (fault == 0))};
  }
};
