// Every convolution, and each of its gradients, is made of correlations.
#pragma once

#include <numeric>

#include "../any_float.h"

namespace exact::routines {

// Its size, and its strides in elements.
struct Loop {
  int64_t size = 1, image = 0, weight = 0, out = 0;
};

// Of places. Tap k of result i meets the input i * stride + k * dilation - padding.
struct Axis {
  int32_t size = 1, extent = 1;  // of the results, and of the inputs
  int32_t taps = 1, stride = 1, dilation = 1, padding = 0;
  int64_t image = 0, weight = 0, out = 0;

  EXACT_INLINE int32_t input(int32_t result, int32_t tap) const {
    return result * stride + tap * dilation - padding;
  }
  EXACT_INLINE bool has(int32_t input) const { return uint32_t(input) < uint32_t(extent); }
  bool is_padded() const { return padding > 0 || input(size - 1, taps - 1) >= extent; }
};

// out[sample, group, output, place] is the bias plus the sum, over the inputs and taps, of
// image[sample, group, input, place of the tap] * weight[group, output, input, tap].
struct Correlation {
  AnyFloats image, weight, bias, out;  // the bias is dense, or has no data
  Loop samples, groups, outputs, inputs;
  Axis axes[3];
  // Whether a tap outside the image is a term of zero, which an infinite weight turns into NaN.
  bool has_zero_terms = true;

  EXACT_INLINE int64_t places() const {
    return samples.size * axes[0].size * axes[1].size * axes[2].size;
  }
  EXACT_INLINE int64_t taps() const { return int64_t(axes[0].taps) * axes[1].taps * axes[2].taps; }
  bool is_padded() const {
    return axes[0].is_padded() || axes[1].is_padded() || axes[2].is_padded();
  }

  // The same with `image` and `out` exchanged is the sum of the shares that each tap would pass
  // back. Its results that have one place modulo the strides are a correlation. Calls visit(that).
  template <class Visitor>
  void each_transposed(Visitor visit) const {
    Correlation own = *this;
    std::swap(own.image, own.out), std::swap(own.inputs, own.outputs);
    for (Loop* loop : {&own.samples, &own.groups, &own.inputs, &own.outputs})
      std::swap(loop->image, loop->out);
    own.has_zero_terms = false;
    each_phase(own, 0, visit);
  }

 private:
  template <class Visitor>
  void each_phase(const Correlation& before, int d, Visitor& visit) const {
    if (d == 3) return visit(before);
    const Axis& axis = axes[d];
    const int common = std::gcd(axis.stride, axis.dilation), step = axis.stride / common;
    for (int phase = 0; phase < std::min(axis.stride, axis.extent); ++phase) {
      const auto reach = [&](int tap) { return phase + axis.padding - tap * axis.dilation; };
      int last = axis.taps - 1;
      while (last >= 0 && reach(last) % axis.stride != 0) --last;
      Correlation own = before;
      own.axes[d] = {int32_t(runs_of(axis.extent - phase, axis.stride)),
                     axis.size,
                     last < 0 ? 0 : last / step + 1,
                     1,
                     axis.dilation / common,
                     -reach(last) / axis.stride,
                     axis.out,
                     -step * axis.weight,
                     axis.stride * axis.image};
      own.weight = own.weight.from(std::max(last, 0) * axis.weight);
      own.out = own.out.from(phase * axis.image);
      each_phase(own, d + 1, visit);
    }
  }
};

// A result of a correlation or of its weight's gradient, or a step from one to another.
struct Site {
  int64_t image = 0, weight = 0, out = 0;  // for `image`, without the places and taps
  int32_t sample = 0, channel = 0, places[3] = {}, taps[3] = {};

  EXACT_INLINE void move(const Site& step, int32_t count) {
    image += step.image * count, weight += step.weight * count, out += step.out * count;
    sample += step.sample * count, channel += step.channel * count;
    EXACT_UNROLL
    for (int d = 0; d < 3; ++d)
      places[d] += step.places[d] * count, taps[d] += step.taps[d] * count;
  }
};

// Nested loops over sites, the innermost first.
template <int Most>
struct Nest {
  int32_t rank = 0;
  int32_t sizes[Most] = {1};
  Site steps[Most] = {};

  void add(int64_t size, const Site& step) {
    if (size != 1) sizes[rank] = size, steps[rank++] = step;
  }

  // With `lanes` steps of the innermost loop at a time.
  int64_t count(int lanes = 1) const {
    return std::accumulate(sizes + 1, sizes + std::max(rank, 1), runs_of(sizes[0], lanes),
                           std::multiplies<int64_t>());
  }

  // Returns how many steps the innermost loop has left.
  template <int Lanes = 1>
  EXACT_INLINE int32_t move(Site& site, uint64_t index) const {
    const int32_t first = take_digit(index, uint32_t(sizes[0] + Lanes - 1) / Lanes) * Lanes;
    site.move(steps[0], first);
    EXACT_KEEP_LOOP
    for (int d = 1; d < rank; ++d) site.move(steps[d], take_digit(index, uint32_t(sizes[d])));
    return sizes[0] - first;
  }
};

EXACT_INLINE Site step_of(const Loop& loop, int32_t channel = 0) {
  return {loop.image, loop.weight, loop.out, 0, channel};
}

EXACT_INLINE Site step_of_place(const Correlation& of, int d, int32_t count = 1) {
  Site step{0, 0, of.axes[d].out * count};
  step.places[d] = count;
  return step;
}

// In the order of memory.
inline Nest<6> sites_of_results(const Correlation& of) {
  std::vector<std::pair<int64_t, Site>> loops = {
      {of.outputs.size, step_of(of.outputs, 1)},
      {of.groups.size, step_of(of.groups, of.outputs.size)},
      {of.samples.size, step_of(of.samples)}};
  for (int d = 0; d < 3; ++d) loops.emplace_back(of.axes[d].size, step_of_place(of, d));
  std::sort(loops.begin(), loops.end(),
            [](auto& a, auto& b) { return a.second.out < b.second.out; });
  Nest<6> sites;
  for (const auto& [size, step] : loops) sites.add(size, step);
  return sites;
}

// The terms of one result.
struct WindowTerms {
  const Correlation& of;
  Site site;

  template <class Sum>
  EXACT_INLINE void add_to(Sum& sum) const {
    if (of.bias.data) sum.add(of.bias[site.channel], 1.0);
    for (int64_t tap = 0; tap < of.taps(); ++tap) {
      int64_t image = site.image, weight = site.weight;
      uint64_t rest = tap;
      bool is_inside = true;
      EXACT_UNROLL
      for (int d = 0; d < 3; ++d) {
        const Axis& axis = of.axes[d];
        const int32_t own = take_digit(rest, axis.taps), input = axis.input(site.places[d], own);
        image += input * axis.image, weight += own * axis.weight, is_inside &= axis.has(input);
      }
      for (int64_t c = 0; (is_inside || of.has_zero_terms) && c < of.inputs.size; ++c) {
        sum.add(is_inside ? of.image[image + c * of.inputs.image] : 0,
                of.weight[weight + c * of.inputs.weight]);
        if (sum.is_nan()) return;
      }
    }
  }
};

}  // namespace exact::routines
