// Pooling and upsampling along the middle axis, in float64.
//
// Result i has the taps from starts[i] to starts[i + 1], each with a source and a weight. Forward,
// they are added in order, and divided by the result's divisor. Backward, each source is first
// divided by its own, and the real sum is rounded once. A tap of weight zero, or whose source is
// out of range, is absent. There may be no divisors.
#pragma once

#include "any_float.h"
#include "exact_dot.h"

namespace exact::routines {

struct Taps {
  const int64_t *sources, *starts;
  const double *weights, *divisors;
  int64_t count, source_count, columns;

  // Calls visit(source, weight).
  template <class Visitor>
  EXACT_INLINE void each(int64_t result, Visitor visit) const {
    const int64_t end = lesser(starts[result + 1], count);
    for (int64_t k = starts[result] > 0 ? starts[result] : 0; k < end; ++k) {
      if (weights[k] != 0 && uint64_t(sources[k]) < uint64_t(source_count))
        visit(sources[k], weights[k]);
    }
  }
};

struct SharesOfGradient {
  Taps taps;
  AnyFloats from;
  int64_t first, result;

  template <class Sum>
  EXACT_INLINE void add_to(Sum& sum) const {
    taps.each(result, [&](int64_t source, double weight) EXACT_LAMBDA {
      const double own = from[first + source * taps.columns];
      sum.add((taps.divisors ? own / taps.divisors[source] : own) * weight, 1.0);
    });
  }
};

EXACT_RARE double redo_shares(SharesOfGradient shares) {
  double total;
  store_dot(shares, DType::float64, &total);
  return total;
}

// A member has one result, in a few lines that share its taps.
template <int Count, bool IsBackward>
struct Resample {
  static constexpr int kLeastBlocks = 3;

  Taps taps;
  AnyFloats from, to;
  int64_t results, slabs;
  bool is_by_slab;  // whether its lines are in neighbouring slabs, or else in neighbouring columns

  EXACT_INLINE int64_t across() const {
    return is_by_slab ? taps.columns : runs_of(taps.columns, Count);
  }

  EXACT_INLINE void operator()(uint64_t index) const {
    const int64_t column = take_digit(index, across()) * (is_by_slab ? 1 : Count);
    const int64_t result = take_digit(index, results), slab = index * (is_by_slab ? Count : 1);
    const int count = lesser(Count, is_by_slab ? slabs - slab : taps.columns - column);
    const int64_t first = slab * taps.source_count * taps.columns + column;
    const int64_t step = is_by_slab ? taps.source_count * taps.columns : 1;
    double high[Count] = {}, low[Count] = {}, lost[Count] = {};
    taps.each(result, [&](int64_t source, double weight) EXACT_LAMBDA {
      double own[Count];
      from.visit([&](auto* values) EXACT_LAMBDA {
        values += first + source * taps.columns;
        if (!kOnGpu && step == 1 && count == Count) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) own[c] = widen(values[c]);
        } else {
          EXACT_UNROLL
          for (int c = 0; c < Count; ++c) own[c] = widen(values[lesser(c, count - 1) * step]);
        }
      });
      if (IsBackward && taps.divisors) divide(own, taps.divisors[source]);
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) {
        const auto sum = two_sum(high[c], own[c] * weight), rest = two_sum(low[c], sum.error);
        high[c] = sum.sum;
        if (IsBackward) low[c] = rest.sum, lost[c] += libm::fabs(rest.error);
      }
    });
    if (!IsBackward && taps.divisors) divide(high, taps.divisors[result]);
    const int64_t place = (slab * results + result) * taps.columns + column;
    const int64_t next = is_by_slab ? results * taps.columns : 1;
    uint32_t open = 0;
    if constexpr (IsBackward) {
      EXACT_UNROLL
      for (int c = 0; c < Count; ++c) high[c] += low[c], open |= uint32_t(lost[c] != 0) << c;
    }
    to.visit([&](auto* values) EXACT_LAMBDA {
      using T = std::remove_pointer_t<decltype(values)>;
      EXACT_UNROLL
      for (int c = 0; c < Count; ++c) {
        if (c < count) values[place + c * next] = narrow<T>(Compute<T>(high[c]));
      }
    });
    EXACT_KEEP_LOOP
    for (int c = 0; open != 0; open >>= 1, ++c) {
      if (open & 1 && c < count)
        to.store(place + c * next, redo_shares({taps, from, first + c * step, result}));
    }
  }

  static EXACT_INLINE void divide(double (&values)[Count], double divisor) {
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) values[c] /= divisor;
  }
};

template <class Backend>
void resample(const Call& call, Backend& backend) {
  constexpr int kLanes = kOnGpu ? 4 : 8;
  const bool is_backward = call.options[0];
  const int64_t results = call['m'], columns = call['c'], slabs = call['a'];
  require(
      call['s'] == results + 1 && (call['v'] == 0 || call['v'] == call[is_backward ? 'n' : 'm']),
      "the starts or the divisors do not fit");
  const Taps taps{call.data<int64_t>(1),
                  call.data<int64_t>(3),
                  call.data<double>(2),
                  call['v'] ? call.data<double>(4) : nullptr,
                  call['e'],
                  call['n'],
                  columns};
  const View &from = call.tensors[0], &to = call.tensors[5];
  const bool is_by_slab = kOnGpu ? slabs >= kLanes : columns < kLanes;
  const auto run = [&](auto kernel) {
    kernel = {taps, {from.data, from.dtype}, {to.data, to.dtype}, results, slabs, is_by_slab};
    each(backend, kernel, kernel.across() * results * runs_of(slabs, is_by_slab ? kLanes : 1),
         4 * kLanes * (2 + call['e'] / results));
  };
  is_backward ? run(Resample<kLanes, true>{}) : run(Resample<kLanes, false>{});
}

}  // namespace exact::routines
