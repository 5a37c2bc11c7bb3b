// grid_sample, in the operands' precision. A result is a chain of fused multiply-adds over its
// taps, in row-major order, and a tap's weight is the product of its axes' from x on.
//
// The options are torch's numbers for the interpolation and the padding, and align_corners.
#pragma once

#include "call.h"

namespace exact::routines {

struct GridOptions {
  bool is_nearest, has_border, reflects, is_aligned;
};

// The taps along one axis. One that lies outside has the place -1. A NaN gives NaN weights.
template <class T, int Taps>
struct Axis {
  int32_t places[Taps];
  T weights[Taps], slopes[Taps];  // by the grid's coordinate

  Axis() = default;

  EXACT_INLINE Axis(T coordinate, int32_t size, GridOptions options) {
    T slope = options.is_aligned ? T(size - 1) / 2 : T(size) / 2;
    T x = (coordinate + 1) * slope - (options.is_aligned ? 0 : T(0.5));
    if (Taps == 2) x = padded(x, slope, size, options);
    // What lies this far outside has the same taps.
    if (!options.reflects) x = x < -4 ? -4 : x > T(size) + 4 ? T(size) + 4 : x;
    if (options.is_nearest) x = libm::rint(x);
    const T first = libm::floor(x), t = x - first, u = 1 - t;
    if constexpr (Taps == 2) {
      weights[0] = u, weights[1] = t, slopes[0] = -slope, slopes[1] = slope;
    } else {
      // Keys's cubic, with a = -3/4.
      const auto near = [](T d) { return (T(1.25) * d - T(2.25)) * d * d + 1; };
      const auto near_slope = [](T d) { return (T(3.75) * d - T(4.5)) * d; };
      weights[0] = T(-0.75) * t * u * u, weights[1] = near(t);
      weights[2] = near(u), weights[3] = T(-0.75) * u * t * t;
      slopes[0] = T(0.75) * u * (2 * t - u) * slope, slopes[1] = near_slope(t) * slope;
      slopes[2] = -near_slope(u) * slope, slopes[3] = T(0.75) * t * (t - 2 * u) * slope;
    }
    EXACT_UNROLL
    for (int k = 0; k < Taps; ++k) {
      T place = first + (k - (Taps == 4)), unused = 0;
      if (Taps == 4) place = padded(place, unused, size, options);
      const bool is_inside = (place >= 0) & (place < T(size)) & !(options.is_nearest & (k > 0));
      places[k] = is_inside ? int32_t(place) : t == t ? -1 : 0;
    }
  }

  static EXACT_INLINE T padded(T x, T& slope, int32_t size, GridOptions options) {
    if (options.reflects) {
      const T low = options.is_aligned ? 0 : T(-0.5), span = size - options.is_aligned;
      const T distance = libm::fabs(x - low), flips = span > 0 ? libm::floor(distance / span) : 0;
      const T rest = libm::fma(-flips, span, distance);
      const bool is_odd = libm::floor(flips / 2) != flips / 2;
      slope = is_odd != (x < low) ? -slope : slope;
      x = (is_odd ? span - rest : rest) + low;
    }
    if (!options.has_border) return x;
    slope = ((x <= 0) | (x >= T(size - 1))) ? 0 : slope;
    return x < 0 ? 0 : x > T(size - 1) ? T(size - 1) : x;
  }
};

template <class T, int Dims, int Taps>
struct GridCall {
  static constexpr int kTaps = Dims == 2 ? Taps * Taps : Taps * Taps * Taps;

  const T *input, *grid;
  int64_t batch_stride, channel_stride, strides[Dims], channels, points;
  int32_t sizes[Dims];  // from x on
  GridOptions options;

  explicit GridCall(const Call& call)
      : input(call.data<T>(0)),
        grid(call.data<T>(1)),
        batch_stride(call.tensors[0].strides[0]),
        channel_stride(call.tensors[0].strides[1]),
        channels(call['c']),
        points(call['p']),
        options{call.options[0] == 1, call.options[1] != 0, call.options[1] == 2,
                call.options[2] != 0} {
    for (int d = 0; d < Dims; ++d) {
      require(call.tensors[0].sizes[4 - d] > 0 && call.tensors[0].sizes[4 - d] < 1 << 24,
              "a side must lie between 1 and 2^24");
      sizes[d] = call.tensors[0].sizes[4 - d], strides[d] = call.tensors[0].strides[4 - d];
    }
  }

  struct Point {
    Axis<T, Taps> axes[Dims];
    int64_t offsets[kTaps];  // negative for a tap that lies outside
    T weights[kTaps];

    static EXACT_INLINE constexpr int along(int tap, int d) {
      return (d == 0 ? tap : d == 1 ? tap / Taps : tap / Taps / Taps) % Taps;
    }

    // With a slope in place of the weight of the axis `by`.
    EXACT_INLINE T weight(int tap, int by = -1) const {
      T product = 1;
      EXACT_UNROLL
      for (int d = 0; d < Dims; ++d)
        product *= (d == by ? axes[d].slopes : axes[d].weights)[along(tap, d)];
      return product;
    }
  };

  EXACT_INLINE Point point(int64_t index) const {
    Point own;
    EXACT_UNROLL
    for (int d = 0; d < Dims; ++d) own.axes[d] = {grid[index * Dims + d], sizes[d], options};
    EXACT_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      int64_t offset = 0;
      int32_t any = 0;
      EXACT_UNROLL
      for (int d = 0; d < Dims; ++d) {
        const int32_t place = own.axes[d].places[own.along(tap, d)];
        offset += place * strides[d], any |= place;
      }
      own.offsets[tap] = any < 0 ? -1 : offset, own.weights[tap] = own.weight(tap);
    }
    return own;
  }

  static EXACT_INLINE T read(const T* plane, int64_t offset) {
    const T value = plane[offset < 0 ? 0 : offset];
    return offset < 0 ? 0 : value;
  }
};

// A team has a run of points of one image. The CPU takes them through each channel in turn, which
// keeps that channel in the cache.
template <class T, int Dims, int Taps, bool IsBackward>
struct GridSample {
  using Sampled = GridCall<T, Dims, Taps>;
  using Point = typename Sampled::Point;
  static constexpr int kTaps = Sampled::kTaps, kRun = kOnGpu ? 1 : 64, kMembers = kOnGpu ? 128 : 1;

  Sampled call;
  T* out;  // the result, or the grid's gradient
  Matrices<T> gradient;
  int64_t* places;
  T* weights;

  EXACT_INLINE int64_t runs() const { return runs_of(call.points, kRun * kMembers); }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t b = item / runs();
    team.each(kMembers, [&](int member) EXACT_LAMBDA {
      const int64_t first = (item % runs() * kMembers + member) * kRun;
      if (first < call.points) run(b, first, kOnGpu ? 1 : int(lesser(kRun, call.points - first)));
    });
  }

  EXACT_INLINE void run(int64_t b, int64_t first, int count) const {
    Point points[kRun];
    T sums[kRun][kTaps];  // over the channels, of each tap times the gradient
    for (int p = 0; p < count; ++p) {
      points[p] = call.point(b * call.points + first + p);
      for (T& sum : sums[p]) sum = 0;
    }
    EXACT_UNROLL_ON_GPU
    for (int64_t c = 0; c < call.channels; ++c) {
      const T* plane = call.input + b * call.batch_stride + c * call.channel_stride;
      for (int p = 0; p < count; ++p) {
        T own = IsBackward ? gradient(b, c, first + p) : 0;
        EXACT_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) {
          const T value = call.read(plane, points[p].offsets[tap]);
          if (IsBackward) sums[p][tap] = libm::fma(value, own, sums[p][tap]);
          if (!IsBackward) own = libm::fma(value, points[p].weights[tap], own);
        }
        if (!IsBackward) out[(b * call.channels + c) * call.points + first + p] = own;
      }
    }
    for (int p = 0; IsBackward && p < count; ++p)
      finish(b * call.points + first + p, points[p], sums[p]);
  }

  // The input's gradient is a scattered product, for which this lists the entries.
  EXACT_INLINE void finish(int64_t index, const Point& point, const T* sums) const {
    EXACT_UNROLL
    for (int d = 0; d < Dims; ++d) {
      T sum = 0;
      EXACT_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) sum = libm::fma(sums[tap], point.weight(tap, d), sum);
      out[index * Dims + d] = call.options.is_nearest ? 0 : sum;
    }
    if (!places) return;
    EXACT_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      int64_t place = 0;
      EXACT_UNROLL
      for (int d = Dims - 1; d >= 0; --d)
        place = place * call.sizes[d] + point.axes[d].places[point.along(tap, d)];
      places[index * kTaps + tap] = point.offsets[tap] < 0 ? -1 : place;
      weights[index * kTaps + tap] = point.weights[tap];
    }
  }
};

template <class Kernel, class Backend>
void run_grid(const Kernel& kernel, const Call& call, Backend& backend) {
  backend.teams(kernel, call['b'] * kernel.runs(),
                {Kernel::kMembers, 0, 64 * Kernel::kTaps * (call['c'] + 4)});
}

// Calls visit(T{}, Lanes<Dims>, Lanes<Taps>).
template <class Visitor>
void visit_grid(const Call& call, Visitor visit) {
  const bool is_cubic = call.options[0] == 2;
  require(call['x'] == 2 || (call['x'] == 3 && !is_cubic),
          "bicubic sampling is for two dimensions");
  call.visit_dtype([&](auto stored) {
    if (call['x'] == 3) return visit(stored, Lanes<3>{}, Lanes<2>{});
    is_cubic ? visit(stored, Lanes<2>{}, Lanes<4>{}) : visit(stored, Lanes<2>{}, Lanes<2>{});
  });
}

template <class Backend>
void grid_sample(const Call& call, Backend& backend) {
  visit_grid(call, [&](auto stored, auto dims, auto taps) {
    using T = decltype(stored);
    using Kernel = GridSample<T, decltype(dims)::value, decltype(taps)::value, false>;
    run_grid(Kernel{typename Kernel::Sampled(call), call.data<T>(2), {}, nullptr, nullptr}, call,
             backend);
  });
}

template <class Backend>
void grid_sample_backward(const Call& call, Backend& backend) {
  visit_grid(call, [&](auto stored, auto dims, auto taps) {
    using T = decltype(stored);
    using Kernel = GridSample<T, decltype(dims)::value, decltype(taps)::value, true>;
    require(call['e'] == 0 || call['e'] == call['p'] * Kernel::kTaps, "the entries do not fit");
    run_grid(Kernel{typename Kernel::Sampled(call), call.data<T>(3), call.matrices<T>(2),
                    call['e'] ? call.data<int64_t>(4) : nullptr, call.data<T>(5)},
             call, backend);
  });
}

}  // namespace exact::routines
