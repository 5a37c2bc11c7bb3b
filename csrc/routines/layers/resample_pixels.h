// The kernel of resample.h for a GPU, where a member has one place of the result.
#pragma once

#include "filters.h"
#include "pixels.h"

namespace exact::routines {

inline constexpr int kResampledLanes = kOnGpu ? 4 : 1;

template <int Count>
EXACT_INLINE void divide_by(Window window, double (&values)[Count]) {
  if (window.count < 0) {
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) values[c] *= window.divisor;
  } else {
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) values[c] = divide(values[c], window.divisor);
  }
}

// Along the height, unless that has no filter, and then along the width.
template <int Count, bool IsBackward>
struct Resample {
  static constexpr int kLeastBlocks = 2;

  Pixels<Count> pixels;
  Filter filters[2];
  AnyFloats from, to;

  EXACT_INLINE void operator()(int64_t index) const {
    const auto own = pixels.member(index);
    uint32_t open = 0;
    double results[1][Count];
    apply(filters[1], own.at[2], results[0], open,
          [&](int32_t x, double (&column)[Count]) EXACT_LAMBDA {
            apply(filters[0], own.at[1], column, open,
                  [&](int32_t y, double (&values)[Count]) EXACT_LAMBDA {
                    from.load(pixels.source(own, y * pixels.from[2] + x),
                              reinterpret_cast<double (&)[1][Count]>(values));
                  });
          });
    to.store(own.result, results);
    open &= IsBackward ? (1u << own.result.count) - 1 : 0;
    EXACT_KEEP_LOOP
    for (int c = 0; open != 0; open >>= 1, ++c) {
      if (open & 1) redo(index, c);
    }
  }

  // read(place, values) gives what lies along the filter's axis.
  template <class Read>
  static EXACT_INLINE void apply(const Filter& filter, int32_t i, double (&high)[Count],
                                 uint32_t& open, Read read) {
    double values[Count];
    if constexpr (IsBackward) {
      double low[Count] = {}, lost[Count] = {};
      [[maybe_unused]] bool is_first = true;
      for (double& own : high) own = 0;
      const auto add = [&](int32_t place, Window window, double weight) EXACT_LAMBDA {
        read(place, values), divide_by(window, values);
        if (!kOnGpu && is_first) {
          is_first = false;
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) high[c] += values[c] * weight;
          return;
        }
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          auto sum = two_sum(high[c], values[c] * weight), rest = two_sum(low[c], sum.error);
          high[c] = sum.sum, low[c] = rest.sum, lost[c] += libm::fabs(rest.error);
        }
      };
      if (filter.kind == Filter::kNone) return read(0, high);
      filter.each_reader(i, add);
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) high[c] += low[c];
      open |= lanes_with(lost);
    } else {
      if (filter.kind == Filter::kNone) return read(0, high);
      const Window window = filter.windows[i];
      // The nearest element is moved as it is, a negative zero too.
      for (double& own : high) own = filter.kind == Filter::kNearest ? -0.0 : 0.0;
      filter.each_input(i, window, [&](int32_t place, double weight) EXACT_LAMBDA {
        read(place, values);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) high[c] += values[c] * weight;
      });
      divide_by(window, high);
    }
  }

  template <class Read>
  struct Shares {
    const Filter& filter;
    int32_t input;
    Read read;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      filter.each_reader(input, [&](int32_t place, Window window, double weight) EXACT_LAMBDA {
        double value[] = {read(place)};
        divide_by(window, value), sum.add(value[0] * weight, 1.0);
      });
    }
  };

  template <class Read>
  static EXACT_RARE double exact_share(const Filter& filter, int32_t input, Read read) {
    double total;
    if (filter.kind == Filter::kNone) return read(0);
    store_dot(Shares<Read>{filter, input, read}, DType::float64, &total);
    return total;
  }

  EXACT_RARE void redo(int64_t index, int lane) const {
    const auto own = pixels.member(index);
    to.store(own.result.first + lane * own.result.stride,
             exact_share(filters[1], own.at[2], [&](int32_t x) {
               return exact_share(filters[0], own.at[1], [&](int32_t y) {
                 return from[pixels.source(own, y * pixels.from[2] + x).first +
                             lane * own.source.stride];
               });
             }));
  }
};

}  // namespace exact::routines
