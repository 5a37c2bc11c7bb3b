// softmax, the norms and their gradients, step by step, for a `Row` of either back end:
//
//   row.max()              of x, or row.max(term) of term(element); a NaN may be passed over
//   row.sum(term)          of term(element) over the row, rounded once; row.mean(term) likewise
//   row.store(result)      writes result(element) to the output
//   row.store_shares(term) writes term(element) / row.sum(term), for an Exponential
//   row.store_terms(term)  writes term(element), and returns row.sum(term); the output may be x
//   row.publish(pair)      writes the row's statistics
//   row.given()            reads them, where they are an input
//
// Python's _defs/rows.py has the gradients as separate ops too, and must give the same bits.
#pragma once

#include "../arithmetic/rsqrt.h"
#include "../functions/rounded.h"
#include "../line_op.h"
#include "exp.h"
#include "shares.h"

namespace exact::rows {

// An absent weight is 1 and an absent bias -0, which change no bit.
struct Element {
  float x, gradient, weight, bias;
};

template <class Op>
EXACT_INLINE float evaluate(float x) {
  const Quick<float> quick = Op::quick(x);
  return quick.holds ? quick.value : Op::slow(x);
}

// Which operands a formula reads besides x, and whether it calls for an exponential.
template <bool Gradient, bool Weight, bool Bias, bool Exponentials>
struct Reads {
  static constexpr bool kHasGradient = Gradient, kHasWeight = Weight, kHasBias = Bias;
  static constexpr bool kHasExponentials = Exponentials, kIsForFloat32Alone = false;
};

template <bool Exponentials>
struct AttentionStep : Reads<true, false, false, Exponentials> {
  static constexpr bool kIsForFloat32Alone = true;
};

struct Exponential {
  float top;

  EXACT_INLINE float operator()(Element e) const { return exp_of_nonpositive(e.x - top); }
};

struct Softmax : Reads<false, false, false, true> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    row.store_shares(Exponential{row.max()});
  }
};

struct LogSoftmax : Reads<false, false, false, true> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const float top = row.max();
    const float logarithm = evaluate<Unary<Name::log>::Op<float>>(row.sum(Exponential{top}));
    row.store([=](Element e) EXACT_LAMBDA { return (e.x - top) - logarithm; });
  }
};

// The exponentials of attention's scores, which are x times a number. The second operand is the
// mask. A key that it hides gets -0, which a product can be told to pass over, and so does every
// key of a row without a finite score. The row's statistics are the top score, and the total or 1.
struct AttentionWeights : AttentionStep<true> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const float scale = row.number();
    const float top = row.max([=](Element e) EXACT_LAMBDA { return e.x * scale + e.gradient; });
    const bool is_empty = top == -INFINITY;
    const float total = row.store_terms([=](Element e) EXACT_LAMBDA {
      const float score = e.x * scale + e.gradient, weight = exp_of_nonpositive(score - top);
      return (e.gradient == -INFINITY) | (is_empty & (score == -INFINITY)) ? -0.0f : weight;
    });
    row.publish({top, total == 0 ? 1 : total});
  }
};

// Those weights over their total, given the statistics. So the row need not have all the keys.
struct AttentionShares : AttentionStep<true> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const Statistics given = row.given();
    const float scale = row.number(), top = given.mean, total = given.scale;
    const bool is_empty = top == -INFINITY && total == 1;  // `top` has passed over any NaN
    row.store([=](Element e) EXACT_LAMBDA {
      const float share = divide(exp_of_nonpositive(e.x * scale + e.gradient - top), total);
      return ((e.gradient == -INFINITY) | is_empty) ? -0.0f : share;
    });
  }
};

// The gradient of the scores, from the shares and their gradient. The first statistic is the dot
// product of the query's result with its gradient. A key of weight 0 still takes part, and gets +0.
struct AttentionSlopes : AttentionStep<false> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const float along_result = row.given().mean;
    row.store([=](Element e) EXACT_LAMBDA {
      const float slope = libm::fma(e.gradient - along_result, e.x, 0.0f);
      return is_absent(e.x) ? -0.0f : slope;
    });
  }
};

// In these two, x is the result of the forward op.
struct SoftmaxBackward : Reads<true, false, false, false> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const float total = row.sum([](Element e) EXACT_LAMBDA { return e.gradient * e.x; });
    row.store([=](Element e) EXACT_LAMBDA { return (e.gradient - total) * e.x; });
  }
};

struct LogSoftmaxBackward : Reads<true, false, false, true> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    const float total = row.sum([](Element e) EXACT_LAMBDA { return e.gradient; });
    row.store([=](Element e)
                  EXACT_LAMBDA { return libm::fma(exp_of_nonpositive(e.x), -total, e.gradient); });
  }
};

// layer_norm is centred, and rms_norm is not.
template <bool Centred, class Row>
EXACT_INLINE Statistics statistics_of(Row& row) {
  float mean = 0;
  if constexpr (Centred) mean = row.mean([](Element e) EXACT_LAMBDA { return e.x; });
  const float variance = row.mean([=](Element e) EXACT_LAMBDA {
    const float deviation = Centred ? e.x - mean : e.x;
    return deviation * deviation;
  });
  return {mean, evaluate<Rsqrt<float>>(variance + row.number())};
}

template <bool Centred>
EXACT_INLINE float normalised(float x, Statistics statistics) {
  return Centred ? statistics.normalised(x) : x * statistics.scale;
}

template <bool Centred>
struct Norm : Reads<false, true, Centred, false> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    Statistics statistics = statistics_of<Centred>(row);
    row.store([=](Element e) EXACT_LAMBDA {
      const float scaled = normalised<Centred>(e.x, statistics) * e.weight;
      return Centred ? scaled + e.bias : scaled;
    });
  }
};

// The gradient of x. That of the weight is a sum over the rows, which needs their statistics.
template <bool Centred>
struct NormBackward : Reads<true, true, false, false> {
  template <class Row>
  static EXACT_INLINE void run(Row& row) {
    Statistics statistics = statistics_of<Centred>(row);
    row.publish(statistics);
    float shift = 0;
    if constexpr (Centred)
      shift = row.mean([](Element e) EXACT_LAMBDA { return e.gradient * e.weight; });
    const float slope = row.mean([=](Element e) EXACT_LAMBDA {
      return (e.gradient * e.weight) * normalised<Centred>(e.x, statistics);
    });
    row.store([=](Element e) EXACT_LAMBDA {
      const float weighted = Centred ? e.gradient * e.weight - shift : e.gradient * e.weight;
      return libm::fma(normalised<Centred>(e.x, statistics), -slope, weighted) * statistics.scale;
    });
  }
};

// Calls visit(formula).
template <class Visitor>
void visit_formula(LineOp op, Visitor visit) {
  switch (op) {
    case LineOp::softmax: return visit(Softmax{});
    case LineOp::log_softmax: return visit(LogSoftmax{});
    case LineOp::rms_norm: return visit(Norm<false>{});
    case LineOp::layer_norm: return visit(Norm<true>{});
    case LineOp::softmax_backward: return visit(SoftmaxBackward{});
    case LineOp::log_softmax_backward: return visit(LogSoftmaxBackward{});
    case LineOp::rms_norm_backward: return visit(NormBackward<false>{});
    case LineOp::attention_weights: return visit(AttentionWeights{});
    case LineOp::attention_shares: return visit(AttentionShares{});
    case LineOp::attention_slopes: return visit(AttentionSlopes{});
    default: return visit(NormBackward<true>{});
  }
}

}  // namespace exact::rows
