// Euclidean distances between the rows of two batches, by the steps of rules/distances.py, without
// holding their differences.
#pragma once

#include "../any_float.h"
#include "../exact_dot.h"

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
    double highs[Count] = {}, lows[Count] = {}, errors[Count] = {};
    visit_short_float(a.dtype, [&](auto stored) EXACT_LAMBDA {
      const auto typed = [](AnyFloats values) EXACT_LAMBDA {
        return AnyFloats(values.data, kDTypeOf<decltype(stored)>);
      };
      EXACT_UNROLL_ON_GPU
      for (int64_t k = 0; k < others; ++k) {
        float other[1][Count];
        typed(first.b).load({k * width, patch.count}, other);
        const float distance = typed(first.distances).template get<float>(k),
                    slope = typed(first.slopes).template get<float>(k);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          Estimate sum{highs[c], lows[c], errors[c]};
          sum.add(term(kDTypeOf<decltype(stored)>, own[0][c], other[0][c], distance, slope));
          highs[c] = sum.high, lows[c] = sum.low, errors[c] = sum.error;
        }
      }
    });
    EXACT_UNROLL_ALL_ON_GPU
    for (int c = 0; c < Count; ++c) {
      const AnyFloats to = out.from(patch.first + c);
      if (c >= patch.count ||
          store_if_settled<float>({highs[c], lows[c], errors[c]}, 1, to.dtype, to.data))
        continue;
      redo({own[0][c], first.b.from(c), first.distances, first.slopes, width, others}, to);
    }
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
