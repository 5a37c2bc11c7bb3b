// Euclidean distances between the rows of two batches, by the steps of rules/distances.py, without
// holding their differences.
#pragma once

#include "../any_float.h"
#include "../exact_dot.h"
#include "../running_sum.h"

namespace exact::routines {

// A member has a row of `a`, and `Count` rows of `b`, whose columns lie along memory.
template <int Count>
struct FindDistances {
  static constexpr int kLeastBlocks = 3;

  AnyFloats a, b, out;
  int64_t rows, columns, terms;

  struct Squares {
    AnyFloats a, b;
    int64_t stride, count;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      for (int64_t k = 0; k < count; ++k) {
        const double difference = rounded_to(a.dtype, a.get<float>(k) - b.get<float>(k * stride));
        sum.add(difference, difference);
      }
    }
  };

  static EXACT_RARE float redo(Squares squares) {
    double sum;
    store_short_dot(squares, DType::float64, &sum);
    return libm::sqrt(sum);
  }

  EXACT_INLINE void operator()(uint64_t index) const {
    const int64_t column = take_digit(index, runs_of(columns, Count)) * Count, row = index;
    take_digit(index, rows);
    const int count = lesser(Count, columns - column);
    const AnyFloats of_a = a.from(row * terms), of_b = b.from(index * terms * columns + column);
    double sums[Count] = {};
    visit_short_float(a.dtype, [&](auto stored) EXACT_LAMBDA {
      using T = decltype(stored);
      EXACT_UNROLL_ON_GPU
      for (int64_t k = 0; k < terms; ++k) {
        float others[1][Count];
        AnyFloats(of_b.data, kDTypeOf<T>).load({k * columns, count}, others);
        const float own = widen(reinterpret_cast<const T*>(of_a.data)[k]);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const double difference =
              kIs16Bit<T> ? widen(narrow<T>(own - others[0][c])) : own - others[0][c];
          sums[c] += difference * difference;
        }
      }
    });
    // The terms are positive, so each addition loses at most 2^-53 of the total.
    const double slack = (terms + 4) * 0x1p-52;
    EXACT_UNROLL_ALL_ON_GPU
    for (int c = 0; c < Count; ++c) {
      if (c >= count) break;
      const double root = libm::sqrt(sums[c]);
      const float lower = root * (1 - slack), upper = root * (1 + slack);
      out.store(row * columns + column + c,
                lower < upper ? redo({of_a, of_b.from(c), columns, terms}) : lower);
    }
  }
};

// The gradient of `a`. A member has `Count` elements of a row, and adds up a term for each row of
// b.
template <int Count>
struct DistanceGradient {
  static constexpr int kLeastBlocks = 3;
  static constexpr int kRun = 64;  // terms that are added apart, which keeps the partial sums small

  AnyFloats a, b, distances, slopes, out;
  int64_t rows, others, width;

  static EXACT_INLINE float term(DType dtype, float a, float b, float distance, float slope) {
    const float direction = rounded_to(dtype, divide(rounded_to(dtype, a - b), distance));
    return rounded_to(dtype, slope * (distance == 0 ? 0 : direction));
  }

  struct Terms {
    float a;
    AnyFloats b, distances, slopes;
    int64_t stride, count;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      for (int64_t k = 0; k < count; ++k)
        sum.add(term(b.dtype, a, b.get<float>(k * stride), distances.get<float>(k),
                     slopes.get<float>(k)),
                1.0);
    }
  };

  static EXACT_RARE void redo(Terms terms, AnyFloats to) {
    store_short_dot(terms, to.dtype, to.data);
  }

  EXACT_INLINE void operator()(uint64_t index) const {
    const int64_t column = take_digit(index, runs_of(width, Count)) * Count, row = index;
    take_digit(index, rows);
    const AnyFloats::Patch patch{row * width + column, int(lesser(Count, width - column))};
    const Terms first{0,
                      b.from(index * others * width + column),
                      distances.from(row * others),
                      slopes.from(row * others),
                      width,
                      others};
    float own[1][Count];
    a.load(patch, own);
    visit_short_float(a.dtype, [&](auto stored) EXACT_LAMBDA {
      using T = decltype(stored);
      const auto typed = [](AnyFloats values)
                             EXACT_LAMBDA { return AnyFloats(values.data, kDTypeOf<T>); };
      RunningSum totals[Count] = {};
      EXACT_KEEP_LOOP
      for (int64_t begin = 0; begin < others; begin += kRun) {
        double sums[Count] = {}, sizes[Count] = {};
        const int64_t end = lesser(begin + kRun, others);
        EXACT_UNROLL_ON_GPU
        for (int64_t k = begin; k < end; ++k) {
          float other[1][Count];
          typed(first.b).load({k * width, patch.count}, other);
          const float distance = typed(first.distances).template get<float>(k),
                      slope = typed(first.slopes).template get<float>(k);
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) {
            sums[c] += term(kDTypeOf<T>, own[0][c], other[0][c], distance, slope);
            sizes[c] += libm::fabs(sums[c]);
          }
        }
        for (int c = 0; c < Count; ++c) totals[c].merge({sums[c], sizes[c]});
      }
      for (int c = 0; c < Count && c < patch.count; ++c) {
        const AnyFloats to = typed(out).from(patch.first + c);
        const Quick<float> quick = totals[c].template rounded<T>();
        quick.holds
            ? to.store(0, quick.value)
            : redo({own[0][c], first.b.from(c), first.distances, first.slopes, width, others}, to);
      }
    });
  }
};

inline void require_one_short_dtype(const Call& call) {
  for (const View& view : call.tensors)
    require(view.dtype == call.tensors[0].dtype && view.dtype != DType::float64,
            "it is for one short float dtype");
}

template <class Backend>
void distances(const Call& call, Backend& backend) {
  constexpr int kLanes = kOnGpu ? 4 : 32;
  require_one_short_dtype(call);
  const std::vector<View>& all = call.tensors;
  each(backend, FindDistances<kLanes>{all[0], all[1], all[2], call['m'], call['n'], call['k']},
       call['b'] * call['m'] * runs_of(call['n'], kLanes), kLanes * (8 + call['k']));
}

template <class Backend>
void distance_gradient(const Call& call, Backend& backend) {
  constexpr int kLanes = kOnGpu ? 1 : 16;
  require_one_short_dtype(call);
  const std::vector<View>& all = call.tensors;
  each(backend,
       DistanceGradient<kLanes>{all[0], all[1], all[2], all[3], all[4], call['m'], call['n'],
                                call['k']},
       call['b'] * call['m'] * runs_of(call['k'], kLanes), 8 * kLanes * call['n']);
}

}  // namespace exact::routines
