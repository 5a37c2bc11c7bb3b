// Average pooling and upsampling, in float64, one axis after another. Forward, a result's taps are
// added in order, and divided by its divisor. Backward, each gradient is first divided by its own,
// and the real sum of an input's shares is rounded once.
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

// The same on the CPU, where a thread has a piece of a row of results. It takes the first filter's
// sums only once, and along whole runs of memory. With too few columns for a vector, it has several
// rows, and lays them side by side.
template <int Most, bool IsBackward>
struct ResampleRows {
  static constexpr int64_t kElements = 4096;  // of a piece, or of the sums that it reads

  Pixels<kResampledLanes> pixels;
  Filter filters[2];
  AnyFloats from, to;
  int64_t columns = 1, places = 1, rows = 1;  // of a piece

  TeamSize cut() {
    const int64_t shrinking = runs_of(pixels.from[2] + 1, std::max<int64_t>(pixels.to[2], 1));
    columns = std::clamp<int64_t>(pixels.columns, 1,
                                  std::max<int64_t>(kElements / shrinking / Most, 1) * Most);
    if (columns < 4 && shrinking <= 64) rows = std::clamp<int64_t>(all_rows(), 1, Most);
    places = std::max<int64_t>(kElements / shrinking / columns / rows, 1);
    int64_t longest = 0;
    for (int64_t x = 0; x < pixels.to[2]; x += places)
      longest = std::max<int64_t>(longest, read(x).count);
    const int64_t elements = (lesser(places, pixels.to[2]) + longest) * columns * rows;
    return {1, 8 * (elements + (rows > 1) * longest * columns), 4 * elements};
  }

  EXACT_INLINE int64_t all_rows() const { return pixels.to[1] * pixels.slabs; }
  int64_t pieces() const {
    return runs_of(pixels.columns, columns) * runs_of(pixels.to[2], places) *
           runs_of(all_rows(), rows);
  }

  // By the piece that starts at x.
  EXACT_INLINE Range read(int64_t x) const {
    return filters[1].reach<IsBackward>(x, lesser(x + places, pixels.to[2]) - 1);
  }

  template <class Team>
  EXACT_INLINE void operator()(uint64_t item, const Team& team) const {
    const int64_t all = pixels.columns, column = take_digit(item, runs_of(all, columns)) * columns;
    const int64_t x = take_digit(item, runs_of(pixels.to[2], places)) * places, row = item * rows;
    const int64_t width = lesser(columns, all - column), count = lesser(places, pixels.to[2] - x);
    const int64_t height = lesser(rows, all_rows() - row), pitch = height * width;
    const Range range = read(x);
    double *results = reinterpret_cast<double*>(team.shared()), *sums = results + count * pitch;
    double* line = rows > 1 ? sums + range.count * pitch : sums;
    // Calls visit(place, length) for each run of memory.
    const auto each_run = [&](int64_t count, auto visit) EXACT_LAMBDA {
      const bool is_one = width == all;
      for (int64_t i = 0; i < (is_one ? 1 : count); ++i) visit(i, is_one ? count * width : width);
    };
    for (int64_t r = 0; r < height; ++r) {
      uint64_t slab = row + r;
      const int64_t y = take_digit(slab, pixels.to[1]);
      from.visit([&](const auto* values) EXACT_LAMBDA {
        values += (slab * pixels.from[1] * pixels.from[2] + range.first) * all + column;
        each_run(range.count, [&](int64_t i, int64_t length) EXACT_LAMBDA {
          apply(filters[0], y, values + i * all, pixels.from[2] * all, length, line + i * width);
        });
      });
      for (int64_t c = 0; rows > 1 && c < width; ++c) {
        for (int64_t i = 0; i < range.count; ++i)
          sums[i * pitch + r * width + c] = line[i * width + c];
      }
    }
    for (int64_t i = 0; i < count; ++i)
      apply(filters[1], x + i, sums - range.first * pitch, pitch, pitch, results + i * pitch);
    to.visit([&](auto* values) EXACT_LAMBDA {
      const auto store = [&](int64_t at, int64_t step, const double* own, int64_t own_step,
                             int64_t length) EXACT_LAMBDA {
        using T = std::remove_pointer_t<decltype(values)>;
        T* first = values + (row * pixels.to[2] + x) * all + column + at;
        for (int64_t i = 0; i < length; ++i)
          store_narrowed(first[i * step], Compute<T>(own[i * own_step]));
      };
      if (rows == 1) {
        return each_run(count, [&](int64_t i, int64_t length) EXACT_LAMBDA {
          store(i * all, 1, results + i * width, 1, length);
        });
      }
      for (int64_t lane = 0; lane < pitch; ++lane) {
        const int64_t at = lane / width * pixels.to[2] * all + lane % width;
        all == 1 ? store(at, 1, results + lane, pitch, count)
                 : store(at, all, results + lane, pitch, count);
      }
    });
  }

  template <class T>
  static EXACT_INLINE void apply(const Filter& filter, int32_t i, const T* values, int64_t stride,
                                 int64_t length, double* results) {
    for (int64_t begin = 0; begin < length; begin += Most) {
      in_lanes<Most>(begin, length, [&](auto lanes, int64_t first) EXACT_LAMBDA {
        apply(lanes, filter, i, values + first, stride, results + first);
      });
    }
  }

  template <int Count, class T>
  static EXACT_INLINE void apply(Lanes<Count>, const Filter& filter, int32_t i, const T* values,
                                 int64_t stride, double* results) {
    double own[Count];
    uint32_t open = 0;
    Resample<Count, IsBackward>::apply(filter, i, own, open,
                                       [&](int32_t place, double (&read)[Count]) EXACT_LAMBDA {
                                         EXACT_EACH_LANE
                                         for (int c = 0; c < Count; ++c)
                                           read[c] = widened(values[place * stride + c]);
                                       });
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) results[c] = own[c];
    for (int c = 0; open != 0; open >>= 1, ++c) {
      if (open & 1) results[c] = redo(filter, i, values + c, stride);
    }
  }

  template <class T>
  static EXACT_RARE double redo(const Filter& filter, int32_t i, const T* values, int64_t stride) {
    return Resample<1, true>::exact_share(
        filter, i, [&](int32_t place) -> double { return widen(values[place * stride]); });
  }
};

template <bool IsBackward, class Backend>
void resample_twice(Backend& backend, Pixels<kResampledLanes> pixels, const Filter (&filters)[2],
                    AnyFloats from, AnyFloats to) {
  if constexpr (kOnGpu) {
    each(backend, Resample<kResampledLanes, IsBackward>{pixels, {filters[0], filters[1]}, from, to},
         pixels.members(), 1);
  } else {
    ResampleRows<lanes<Backend, double>(4), IsBackward> kernel{
        pixels, {filters[0], filters[1]}, from, to};
    const TeamSize size = kernel.cut();
    backend.teams(kernel, kernel.pieces(), size);
  }
}

// For each axis, the options give a kernel size, a stride and a padding, or else the bits of a
// scale factor that may be 0. The last two are a divisor and whether padding counts; or whether the
// corners are aligned, and whether it smooths.
inline Filter filter_of(const Call& call, int d, int64_t inputs, int64_t results) {
  const std::string names[] = {"", "average", "adaptive", "nearest", "linear", "cubic"};
  Filter filter{Filter::Kind(std::find(names + 1, names + 6, call.variant) - names),
                int32_t(inputs), int32_t(results)};
  require(filter.kind <= Filter::kCubic && inputs > 0, "there is no such filter, or an empty side");
  const int64_t* own = &call.options[3 + 3 * d];
  const int64_t first = call.options[1], second = call.options[2];
  if (filter.kind == Filter::kAverage) {
    require(own[0] > 0 && own[1] > 0 && own[2] >= 0 && own[2] < own[0] && own[0] < 1 << 29 &&
                (results - 1.0) * own[1] < inputs + own[2],
            "kernel_size, stride or padding is out of range");
    filter.width = own[0], filter.stride = std::min<int64_t>(own[1], 1 << 30),
    filter.padding = own[2];
    filter.divisor = first ? first : second ? INFINITY : 0;
  } else if (filter.kind == Filter::kAdaptive) {
    filter.width = runs_of(inputs, std::max<int64_t>(results, 1)) + 1;
  } else {
    const bool is_nearest = filter.kind == Filter::kNearest,
               is_cubic = filter.kind == Filter::kCubic;
    const double factor = bit_cast<double>(own[0]);
    filter.smooths = !is_nearest && second;
    const bool has_factor = factor > 0 && (results != inputs || is_cubic || filter.smooths);
    filter.step = has_factor ? 1 / factor : double(inputs) / results;
    if (is_nearest) return filter.shift = second ? 0.5 : 0, filter;
    if (first) filter.step = results > 1 ? (inputs - 1.0) / (results - 1) : 0;
    filter.shift = first && !filter.smooths ? 0 : 0.5;
    filter.stretch = filter.smooths ? std::max(filter.step, 1.0) : 1;
    require(filter.stretch < 1 << 27, "the scale factor is too small");
    filter.width = 2 * std::ceil(filter.stretch * (1 + is_cubic));
  }
  return filter;
}

// The first option is the number of axes, which is negated for the gradient.
template <class Backend>
void resample(const Call& call, Backend& backend) {
  constexpr int kLanes = kResampledLanes;
  const bool is_backward = call.options[0] < 0;
  const int first_axis = 3 - std::abs(call.options[0]);
  const Pixels<kLanes> whole = pixels_of<kLanes>(call.tensors[0], call.tensors[1]);
  require(first_axis >= 0 && first_axis < 3, "it takes one to three axes");
  TabulateFilters tables{};
  double taps[3] = {};  // for each result of a pass
  for (int d = 0; d < 3; ++d) {
    require(d >= first_axis || (whole.from[d] == 1 && whole.to[d] == 1), "it has too many axes");
    if (d < first_axis) continue;
    Filter& filter = tables.filters[d];
    filter = is_backward ? filter_of(call, d, whole.to[d], whole.from[d])
                         : filter_of(call, d, whole.from[d], whole.to[d]);
    if (filter.kind == Filter::kAverage && call.options[1] && d > first_axis) filter.divisor = 1;
    filter.windows = call.allocate<Window>(filter.results);
    if (filter.kind >= Filter::kLinear)
      filter.weights = call.allocate<double>(int64_t(filter.results) * filter.width);
    if (is_backward) filter.readers = call.allocate<Range>(filter.inputs);
    tables.longest = std::max<int64_t>({tables.longest, filter.inputs, filter.results});
    taps[d] = filter.width * (is_backward ? double(filter.results) / filter.inputs : 1);
  }
  each(backend, tables, 3 * tables.longest, 64);

  // The last two axes share a pass, unless it would repeat too many of the first one's sums.
  const bool shares_pass =
      first_axis < 2 &&
      (!kOnGpu || taps[1] * taps[2] <= 3 * (taps[1] * whole.from[2] / whole.to[2] + taps[2]));
  AnyFloats from = call.tensors[0];
  int64_t slabs = whole.slabs;
  for (int d = first_axis; d < 3; slabs *= whole.to[d++]) {
    Pixels<kLanes> pixels{slabs, whole.columns, {1, 1, 1}, {1, 1, 1}};
    Filter filters[2];
    if (d == 1 && shares_pass)
      filters[0] = tables.filters[1], pixels.from[1] = whole.from[1], pixels.to[1] = whole.to[1],
      ++d;
    filters[1] = tables.filters[d], pixels.from[2] = whole.from[d], pixels.to[2] = whole.to[d];
    for (int later = d + 1; later < 3; ++later) pixels.columns *= whole.from[later];
    const AnyFloats to =
        d == 2 ? AnyFloats(call.tensors[1])
               : AnyFloats(call.allocate<char>(8 * slabs * whole.to[d] * pixels.columns),
                           DType::float64);
    is_backward ? resample_twice<true>(backend, pixels, filters, from, to)
                : resample_twice<false>(backend, pixels, filters, from, to);
    from = to;
  }
}

}  // namespace exact::routines
