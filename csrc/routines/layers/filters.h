// The taps of average pooling and of upsampling along one axis. All steps are float64.
#pragma once

#include "../call.h"
#include "../exact_dot.h"

namespace exact::routines {

// Result i reads `count` inputs from `first` on. A place beyond an end stands for that end, and a
// tap of weight zero is absent.
struct alignas(16) Window {
  int32_t first, count;
  double divisor;  // or its reciprocal, negated in `count`, if that is exact
};

struct Filter {
  enum Kind : int32_t { kNone, kAverage, kAdaptive, kNearest, kLinear, kCubic };

  Kind kind = kNone;
  int32_t inputs = 1, results = 1, width = 1;
  int32_t stride = 1, padding = 0;  // of kAverage
  // For that, 0 divides by the count of the inputs, and infinity counts the padding too.
  double divisor = 0;
  double step = 0, shift = 0, stretch = 1;  // result i lies at (i + shift) step - shift
  bool smooths = false;

  Window* windows = nullptr;
  double* weights = nullptr;  // `width` for each result, or null for ones
  Range* readers = nullptr;   // the results that may read each input

  EXACT_INLINE double centre(int32_t i) const {
    const double own = (i + shift) * step - shift;
    return kind == kCubic || smooths ? own : own < 0 ? 0 : own > inputs - 1 ? inputs - 1 : own;
  }

  EXACT_INLINE Window window(int32_t i) const {
    if (kind == kNearest) {
      const float place = (float(i) + float(shift)) * float(step);
      return {int32_t(lesser(place < 0x1p30f ? int32_t(place) : inputs, inputs - 1)), 1, 1};
    }
    if (kind == kAdaptive) {
      const int32_t first = int64_t(i) * inputs / results;
      const int32_t count = runs_of((i + int64_t(1)) * inputs, results) - first;
      return {first, count, double(count)};
    }
    if (kind == kAverage) {
      const int32_t start = i * stride - padding, end = lesser(start + width, inputs + padding);
      const int32_t first = start < 0 ? 0 : start, count = lesser(end, inputs) - first;
      return {first, count, divisor == 0 ? count : is_finite(divisor) ? divisor : end - start};
    }
    return {int32_t(libm::floor(centre(i) < 0x1p30 ? centre(i) : 0x1p30)) + 1 - width / 2, width,
            1};
  }

  EXACT_INLINE double weight(int32_t i, int32_t place) const {
    if (smooths && uint32_t(place) >= uint32_t(inputs)) return 0;
    const double d = libm::fabs(place - centre(i)) / stretch, a = smooths ? -0.5 : -0.75;
    if (kind == kLinear) return d < 1 ? 1 - d : 0;
    return d < 1   ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? (((d - 5) * d + 8) * d - 4) * a
                   : 0;
  }

  EXACT_INLINE int32_t clamped(int32_t place) const {
    return place < 0 ? 0 : lesser(place, inputs - 1);
  }

  // The first result of which `holds(window)`, as it does of all after that.
  template <class Test>
  EXACT_INLINE int32_t first_result(Test holds) const {
    int32_t low = 0;
    for (int32_t high = results; low < high;) {
      const int32_t middle = low + (high - low) / 2;
      holds(window(middle)) ? high = middle : low = middle + 1;
    }
    return low;
  }

  struct Weights {
    const double* first;
    int32_t count;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      for (int32_t k = 0; k < count; ++k) sum.add(first[k], 1.0);
    }
  };

  EXACT_INLINE void tabulate(int32_t i) const {
    if (readers && i < inputs) {
      const int32_t first =
          first_result([&](Window own) { return clamped(own.first + own.count - 1) >= i; });
      readers[i] = {first,
                    first_result([&](Window own) { return clamped(own.first) > i; }) - first};
    }
    if (i >= results) return;
    Window own = window(i);
    double* row = weights + int64_t(i) * width;
    for (int32_t k = 0; weights && k < width; ++k) row[k] = weight(i, own.first + k);
    if (smooths) store_dot(Weights{row, width}, DType::float64, &own.divisor);
    if ((bits_of(own.divisor) & Format<double>::kFraction) == 0 && own.divisor != 0)
      own.divisor = 1 / own.divisor, own.count = -own.count;
    windows[i] = own;
  }

  // The inputs that these results read; or backward, the results that read these inputs.
  template <bool IsBackward>
  EXACT_INLINE Range reach(int32_t first, int32_t last) const {
    if (IsBackward) return {readers[first].first, readers[last].end() - readers[first].first};
    const int32_t begin = clamped(windows[first].first), count = windows[last].count;
    return {begin, clamped(windows[last].first + (count < 0 ? -count : count) - 1) + 1 - begin};
  }

  // Calls visit(input, weight) for a result.
  template <class Visitor>
  EXACT_INLINE void each_input(int32_t i, Window own, Visitor visit) const {
    const int32_t count = own.count < 0 ? -own.count : own.count;
    for (int32_t k = 0; k < count; ++k) {
      const double factor = weights ? weights[int64_t(i) * width + k] : 1;
      if (factor != 0) visit(clamped(own.first + k), factor);
    }
  }

  // Calls visit(result, its window, weight) for an input.
  template <class Visitor>
  EXACT_INLINE void each_reader(int32_t input, Visitor visit) const {
    const Range range = readers[input];
    for (int32_t i = range.first; i < range.end(); ++i) {
      const Window own = windows[i];
      const int32_t last = (own.count < 0 ? -own.count : own.count) - 1;
      const int32_t tap = input - own.first;
      const int32_t end = input == inputs - 1 ? last : lesser(tap, last);
      for (int32_t k = input == 0 || tap < 0 ? 0 : tap; k <= end; ++k) {
        const double factor = weights ? weights[int64_t(i) * width + k] : 1;
        if (factor != 0) visit(i, own, factor);
      }
    }
  }
};

struct TabulateFilters {
  static constexpr int kLeastBlocks = 2;

  Filter filters[3];
  int64_t longest;

  EXACT_INLINE void operator()(uint64_t index) const {
    const int32_t i = take_digit(index, longest);
    const Filter& filter = filters[index];
    if (filter.kind != Filter::kNone) filter.tabulate(i);
  }
};

}  // namespace exact::routines
