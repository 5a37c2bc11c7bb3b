// Numbers of about 104 bits, as the sum of two doubles; and polynomials in both precisions.

// A product or quotient needs `low` to be small beside `high`. So normalise after cancellation.
struct Pair {
  Real high, low;
};

EXACT_INLINE Pair exact_sum(Real a, Real b) {
  const Real sum = a + b, b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

EXACT_INLINE Pair exact_product(Real a, Real b) {
  const Real product = a * b;
  return {product, fma(a, b, -product)};
}

EXACT_INLINE Pair normalised(Pair a) { return exact_sum(a.high, a.low); }

EXACT_INLINE Pair operator+(Pair a, Real b) {
  const Pair sum = exact_sum(a.high, b);
  return {sum.high, sum.low + a.low};
}

EXACT_INLINE Pair operator+(Pair a, Pair b) { return Pair{a.high, a.low + b.low} + b.high; }

EXACT_INLINE Pair operator*(Pair a, Real b) {
  const Pair product = exact_product(a.high, b);
  return {product.high, fma(a.low, b, product.low)};
}

EXACT_INLINE Pair operator*(Pair a, Pair b) {
  const Pair product = exact_product(a.high, b.high);
  return {product.high, fma(a.low, b.high, fma(a.high, b.low, product.low))};
}

EXACT_INLINE Pair operator/(Pair a, Pair b) {
  const Real quotient = a.high / b.high;
  return {quotient, fma(-quotient, b.low, fma(-quotient, b.high, a.high) + a.low) / b.high};
}

EXACT_INLINE Pair select(Mask which, Pair a, Pair b) {
  return {select(which, a.high, b.high), select(which, a.low, b.low)};
}

// The double whose last bit is set unless it equals the pair. Any shorter format rounds it as it
// would the pair.
EXACT_INLINE Real rounded_to_odd(Pair a) {
  a = normalised(a);
  const Real toward_zero = select(a.high * a.low < 0, a.high * (1 - 0x1p-53), a.high);
  return select(a.low == 0, a.high, set_last_bit(toward_zero));
}

template <size_t N>
EXACT_INLINE Real polynomial(const double (&coefficients)[N], Real x) {
  Real sum = coefficients[N - 1];
  EXACT_UNROLL
  for (size_t i = 2; i <= N; ++i) sum = fma(sum, x, coefficients[N - i]);
  return sum;
}

template <size_t N>
EXACT_INLINE Pair polynomial(const DoubleDouble (&coefficients)[N], Pair x) {
  Pair sum{coefficients[N - 1].high, coefficients[N - 1].low};
  EXACT_KEEP_LOOP
  for (int i = N - 2; i >= 0; --i) sum = sum * x + Pair{coefficients[i].high, coefficients[i].low};
  return sum;
}
