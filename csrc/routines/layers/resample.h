// Average pooling and upsampling, in float64, one axis after another. Forward, a result's taps are
// added in order, and divided by its divisor. Backward, each gradient is first divided by its own,
// and the real sum of an input's shares is rounded once.
#pragma once

#include "resample_rows.h"

namespace exact::routines {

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
