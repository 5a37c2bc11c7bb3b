// The vector type that math/functions is compiled for, with the operations of its scalar.h.
//
// A Real is kParts registers. Each operation runs on all of them in turn, so that a long chain of
// dependent steps still keeps the processor busy.

inline constexpr int kLanes = kParts * kLanesInRegister;

struct Real {
  Doubles parts[kParts];

  Real() = default;
  EXACT_INLINE Real(double value) {
    EXACT_EACH_PART parts[i] = value - Doubles{};  // a sum would lose the sign of -0
  }
};

struct Mask {
  Flags parts[kParts];
};

// Defines a function whose result has `expression` for its part i.
#define EXACT_BY_PARTS(Result, signature, expression) \
  EXACT_INLINE Result signature {                     \
    Result result;                                    \
    EXACT_EACH_PART result.parts[i] = expression;     \
    return result;                                    \
  }
#define EXACT_OPERATOR(Result, Operand, symbol) \
  EXACT_BY_PARTS(Result, operator symbol(Operand a, Operand b), a.parts[i] symbol b.parts[i])
#define EXACT_ON_BITS(signature, expression) EXACT_BY_PARTS(Real, signature, Doubles(expression))

// clang-format off
EXACT_OPERATOR(Real, Real, +)
EXACT_OPERATOR(Real, Real, -)
EXACT_OPERATOR(Real, Real, *)
EXACT_OPERATOR(Real, Real, /)
EXACT_OPERATOR(Mask, Real, <)
EXACT_OPERATOR(Mask, Real, >)
EXACT_OPERATOR(Mask, Real, >=)
EXACT_OPERATOR(Mask, Real, ==)
EXACT_OPERATOR(Mask, Real, !=)
EXACT_OPERATOR(Mask, Mask, &)
EXACT_OPERATOR(Mask, Mask, |)
EXACT_BY_PARTS(Mask, operator!(Mask a), ~a.parts[i])
EXACT_BY_PARTS(Real, operator-(Real a), -a.parts[i])

EXACT_BY_PARTS(Real, fma(Real a, Real b, Real c), fused(a.parts[i], b.parts[i], c.parts[i]))
EXACT_BY_PARTS(Real, square_root(Real a), root_of(a.parts[i]))
EXACT_BY_PARTS(Real, select(Mask which, Real a, Real b), which.parts[i] ? a.parts[i] : b.parts[i])
EXACT_BY_PARTS(Real, at_least(Real a, Real least), larger(least.parts[i], a.parts[i]))
EXACT_BY_PARTS(Real, at_most(Real a, Real most), smaller(most.parts[i], a.parts[i]))
EXACT_BY_PARTS(Real, look_up(const double (&table)[16], Real index), entries(table, Words(index.parts[i])))

EXACT_ON_BITS(magnitude(Real a), Words(a.parts[i]) & ~Format<double>::kSign)
EXACT_ON_BITS(with_bits_of(Real a, Real b), Words(a.parts[i]) | Words(b.parts[i]))
EXACT_ON_BITS(common_bits(Real a, Real b), Words(a.parts[i]) & Words(b.parts[i]))
EXACT_ON_BITS(set_last_bit(Real a), Words(a.parts[i]) | 1)
EXACT_ON_BITS(flip_sign(Real a, Real sign), Words(a.parts[i]) ^ Words(sign.parts[i]))
template <int Count> EXACT_ON_BITS(shift_left(Real a), Words(a.parts[i]) << Count)
template <int Count> EXACT_ON_BITS(shift_right(Real a), Words(a.parts[i]) >> Count)

EXACT_BY_PARTS(Real, load(const float* from), widened(from + i * kLanesInRegister))
EXACT_BY_PARTS(Real, load(const double* from), reinterpret_cast<const UnalignedDoubles*>(from)[i])

#undef EXACT_ON_BITS
#undef EXACT_OPERATOR
#undef EXACT_BY_PARTS

EXACT_INLINE Real within(Real a, double limit) { return at_most(at_least(a, -limit), limit); }
// clang-format on
EXACT_INLINE Real quotient(Real a, Real b) { return a / b; }

EXACT_INLINE bool any(Mask which) {
  Flags all{};
  EXACT_EACH_PART all |= which.parts[i];
  return has_flag(all);
}

EXACT_INLINE Real side_of_power_where(Mask which, Real x, Real y, Real m) {
  Real side = 0;
  for (int i = 0; i < kParts; ++i) {
    for (int j = 0; j < kLanesInRegister; ++j) {
      if (which.parts[i][j])
        side.parts[i][j] = side_of_power(x.parts[i][j], y.parts[i][j], m.parts[i][j]);
    }
  }
  return side;
}
