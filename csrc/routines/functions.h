// The wide functions, and the samplers, on vectors.
#pragma once

#include "../math/wide/bessel.h"
#include "../math/wide/incomplete_gamma.h"
#include "../math/wide/reparameterization.h"
#include "../math/wide/samplers.h"
#include "any_float.h"

// X(name, call). These are for float64 alone, and have no branch.
// clang-format off
#define EXACT_ELEMENTARY(X)                                                                        \
  X(exp, exp(x)) X(exp2, exp2(x)) X(expm1, expm1(x)) X(pow, pow(x, y))                             \
  X(log, log(x)) X(log2, log2(x)) X(log10, log10(x)) X(log1p, log1p(x))                            \
  X(sin, sin<IsFar>(x)) X(cos, cos<IsFar>(x)) X(tan, tan<IsFar>(x)) X(hypot, hypot(x, y))          \
  X(asin, asin(x)) X(acos, acos(x)) X(atan, atan(x)) X(atan2, atan2(x, y))                         \
  X(sinh, sinh(x)) X(cosh, cosh(x)) X(tanh, tanh(x))                                               \
  X(asinh, asinh(x)) X(acosh, acosh(x)) X(atanh, atanh(x))                                         \
  X(sigmoid, sigmoid(x)) X(silu, silu(x)) X(gelu_tanh, gelu_tanh(x))

#define EXACT_SPECIAL(X)                                                                           \
  X(erf, erf(x)) X(erfc, erfc(x)) X(erfcx, erfcx(x)) X(erfinv, erfinv(x))                          \
  X(gelu, gelu(x)) X(log_ndtr, log_ndtr(x)) X(ndtri, ndtri(x))                                     \
  X(lgamma, lgamma(x)) X(digamma, digamma(x)) X(polygamma, polygamma(y, x)) X(zeta, zeta(x, y))    \
  X(igamma, incomplete_gamma(x, y, false)) X(igammac, incomplete_gamma(x, y, true))                \
  X(i0, bessel_i(0, x, false)) X(i1, bessel_i(1, x, false))                                        \
  X(i0e, bessel_i(0, x, true)) X(i1e, bessel_i(1, x, true))                                        \
  X(gamma_slope, gamma_slope(x, y)) X(dirichlet_slope, dirichlet_slope(x, y, z))
// clang-format on

namespace exact::routines {

#define X(name, call) name,
enum class Function : int32_t { EXACT_ELEMENTARY(X) EXACT_SPECIAL(X) };
#undef X

template <Function Which>
struct Elementary {
  static constexpr bool kIsCircular =
      Which == Function::sin || Which == Function::cos || Which == Function::tan;

  const double *first, *second;
  double* out;
  int64_t count;

  template <bool IsFar>
  static EXACT_INLINE double of(double x, [[maybe_unused]] double y) {
#define X(name, call) \
  if constexpr (Which == Function::name) return narrow<double>(wide::rounded(wide::call));
    EXACT_ELEMENTARY(X)
#undef X
  }

  static constexpr int kRun = 1024;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int length = int(lesser(kRun, count - item * kRun));
    const double *x = first + item * kRun, *y = second + item * kRun;
    double* to = out + item * kRun;
    team.each(length, [=](int i) EXACT_LAMBDA { to[i] = of<false>(x[i], y[i]); });
    if constexpr (kIsCircular) {
      team.each(length, [=](int i) EXACT_LAMBDA {
        if (wide::HalfTurns::is_far(x[i])) to[i] = of<true>(x[i], 0);
      });
    }
  }
};

template <Function Which, class Backend>
void run_elementary(const Call& call, Backend& backend) {
  using Kernel = Elementary<Which>;
  for (const View& view : call.tensors) require(view.dtype == DType::float64, "it is for float64");
  backend.teams(Kernel{call.data<double>(0), call.data<double>(1), call.data<double>(3), call['n']},
                runs_of(call['n'], Kernel::kRun), {Kernel::kRun, 0, 16 * Kernel::kRun});
}

struct Floats : AnyFloats {
  using AnyFloats::AnyFloats;

  // Rounded once.
  EXACT_INLINE void set(int64_t i, wide::Pair value) const {
    if (dtype == DType::float64) {
      reinterpret_cast<double*>(data)[i] = narrow<double>(wide::rounded(value));
      return;
    }
    const double odd = wide::rounded_to_odd(value);
    visit_short_float(dtype, [&](auto stored) EXACT_LAMBDA {
      using T = decltype(stored);
      reinterpret_cast<T*>(data)[i] = narrow<T>(round_for<T>(odd));
    });
  }
};

struct Special {
  Floats first, second, third, out;
  Function which;

  EXACT_INLINE wide::Pair of(double x, double y, double z) const {
#define X(name, call) \
  if (which == Function::name) return wide::call;
    EXACT_SPECIAL(X)
#undef X
    return 0;
  }

  EXACT_INLINE void operator()(int64_t i) const { out.set(i, of(first[i], second[i], third[i])); }
};

// It reads as many operands as it takes.
template <class Backend>
void function(const Call& call, Backend& backend) {
#define X(name, _) \
  if (call.variant == #name) return run_elementary<Function::name>(call, backend);
  EXACT_ELEMENTARY(X)
#undef X
  const std::vector<View>& all = call.tensors;
#define X(name, _)           \
  if (call.variant == #name) \
    return each(backend, Special{all[0], all[1], all[2], all[3], Function::name}, call['n'], 200);
  EXACT_SPECIAL(X)
#undef X
  require(false, "there is no such function");
}

struct Sample {
  enum Kind : int32_t { kGamma, kLogOfGamma, kPoisson, kBinomial };

  Floats first, second;
  const int64_t* keys;
  Floats out;
  Kind kind;

  EXACT_INLINE void operator()(int64_t i) const {
    wide::Uniforms stream(keys[i]);
    if (kind == kPoisson) return out.set(i, wide::poisson_draw(first[i], stream));
    if (kind == kBinomial) return out.set(i, wide::binomial_draw(first[i], second[i], stream));
    const wide::Pair logarithm = wide::log_of_gamma_draw(first[i], stream);
    out.set(i, kind == kGamma ? wide::Power::of_e(logarithm).value() : logarithm);
  }
};

template <class Backend>
void sample(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  const std::string names[] = {"gamma", "log_of_gamma", "poisson", "binomial"};
  const auto kind = Sample::Kind(std::find(names, names + 4, call.variant) - names);
  require(kind <= Sample::kBinomial, "there is no such sampler");
  each(backend, Sample{all[0], all[1], call.data<int64_t>(2), all[3], kind}, call['n'], 500);
}

}  // namespace exact::routines
