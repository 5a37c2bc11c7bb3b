// Correlations with few channels in a group, such as depthwise ones. A member has a strip of
// results along the first axis, whose windows share most of their inputs.
#pragma once

#include "../team_sums.h"
#include "correlation.h"
#include "running_sum.h"

namespace exact::routines {

// Results `spacing` apart meet the same inputs through taps that are `skip` apart.
struct Strips {
  static constexpr int kResults = 8, kTaps = 7, kInputs = kResults + kTaps - 1;

  Correlation of;
  int32_t spacing, skip;

  // The axis that shares the most comes first.
  explicit Strips(const Correlation& given) : of(given) {
    Axis* axes = of.axes;
    const auto gain = [](const Axis& axis) {
      return std::min(axis.taps, kTaps) * std::min(axis.size, kResults / 2);
    };
    Axis* best =
        std::max_element(axes, axes + 3, [&](auto& a, auto& b) { return gain(a) < gain(b); });
    std::rotate(axes, best, best + 1);
    const int common = std::gcd(axes[0].stride, axes[0].dilation);
    spacing = axes[0].dilation / common, skip = axes[0].stride / common;
  }

  int64_t count() const { return runs_of(of.axes[0].size, int64_t(kResults) * spacing); }
  int64_t phases() const { return std::min(spacing, of.axes[0].size); }
  bool has_channels_last() const {
    return of.groups.size > 1 && of.groups.image < of.axes[2].image;
  }

  EXACT_INLINE int taps_from(int32_t tap) const {
    const int32_t left = of.axes[0].taps - tap;
    return lesser(kTaps, skip == 1 ? left : (left + skip - 1) / skip);
  }

  // Lines of memory, one for each lane, of which only the places below a limit are read.
  template <int Count>
  struct Columns {
    int64_t first, lane_stride;
    int32_t places[Count];
    uint32_t limits[Count];

    // Those that are inside are neighbours.
    template <class T, int Length>
    EXACT_INLINE void load(const T* data, int32_t step, int64_t stride, int length,
                           float (&to)[Length][Count]) const {
      data += first;
      if constexpr (kOnGpu) {
        T held[Length];
        EXACT_UNROLL
        for (int r = 0; r < Length; ++r, data += step * stride)
          held[r] = r < length && uint32_t(places[0] + r * step) < limits[0] ? *data : T{};
        EXACT_UNROLL
        for (int r = 0; r < Length; ++r) to[r][0] = widen(held[r]);
      } else {
        for (int r = 0; r < length; ++r, data += step * stride) {
          const auto has = [&](int c)
                               EXACT_LAMBDA { return uint32_t(places[c] + r * step) < limits[c]; };
          if (lane_stride == 1 && has(0) && has(Count - 1)) {
            const auto vector = Vector<T, Count>::from(data);
            EXACT_EACH_LANE
            for (int c = 0; c < Count; ++c) to[r][c] = vector.get(c);
          } else {
            for (int c = 0; c < Count; ++c) to[r][c] = has(c) ? widen(data[c * lane_stride]) : 0;
          }
        }
      }
    }
  };

  // The inputs that a site's taps meet, in `count` lanes that are `lane` apart.
  template <int Count>
  EXACT_INLINE Columns<Count> inputs_at(const Site& site, const Site& lane, int count) const {
    Columns<Count> columns{site.image, lane.image, {}, {}};
    int32_t inputs[3], steps[3];
    EXACT_UNROLL
    for (int d = 0; d < 3; ++d) {
      const Axis& axis = of.axes[d];
      inputs[d] = axis.input(site.places[d], site.taps[d]);
      steps[d] = lane.places[d] * axis.stride + lane.taps[d] * axis.dilation;
      columns.first += inputs[d] * axis.image, columns.lane_stride += steps[d] * axis.image;
    }
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) {
      const bool is_inside = (c < count) & of.axes[1].has(inputs[1] + c * steps[1]) &
                             of.axes[2].has(inputs[2] + c * steps[2]);
      columns.places[c] = inputs[0] + c * steps[0];
      columns.limits[c] = is_inside ? of.axes[0].extent : 0;
    }
    return columns;
  }

  template <class T, int Count>
  EXACT_INLINE void load_inputs(const Columns<Count>& columns, int taps,
                                float (&to)[kInputs][Count]) const {
    columns.load(reinterpret_cast<const T*>(of.image.data), skip * of.axes[0].dilation,
                 of.axes[0].image, kResults + taps - 1, to);
  }
};

EXACT_RARE void redo_window(const Correlation& of, Site site) {
  store_short_dot(WindowTerms{of, site}, of.out.dtype, of.out.from(site.out).data);
}

template <class T, int Count, bool HasFma>
struct CorrelateStrips : Strips {
  static constexpr int kLeastBlocks = 2;

  Nest<7> sites;

  EXACT_INLINE void operator()(uint64_t index) const {
    Site site;
    const int count = lesser(Count, sites.template move<Count>(site, index));
    const Site& lane = sites.steps[0];
    double sums[kResults][Count], sizes[kResults][Count] = {};
    LastBits<Count> of_bias, of_inputs, of_weights;
    for (int c = 0; c < Count; ++c) {
      const T* biases = reinterpret_cast<const T*>(of.bias.data);
      const float bias = biases && c < count ? widen(biases[site.channel + c * lane.channel]) : 0;
      of_bias.add(c, bias);
      EXACT_UNROLL
      for (int j = 0; j < kResults; ++j) sums[j][c] = bias + 0.0f;
    }
    each_run_of_taps(site, [&](const Site& own) EXACT_LAMBDA {
      const int taps = taps_from(own.taps[0]);
      Columns<Count> factors{own.weight, lane.weight, {}, {}};
      for (int c = 0; c < Count; ++c) factors.limits[c] = c < count ? ~0u : 0;
      float inputs[kInputs][Count], weights[kTaps][Count];
      load_inputs<T>(inputs_at<Count>(own, lane, count), taps, inputs);
      factors.load(reinterpret_cast<const T*>(of.weight.data), skip, of.axes[0].weight, taps,
                   weights);
      double wide[kInputs][Count];
      const auto take_input = [&](int r) EXACT_LAMBDA {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) wide[r][c] = inputs[r][c], of_inputs.add(c, inputs[r][c]);
      };
      EXACT_UNROLL
      for (int r = 0; r < kResults - 1; ++r) take_input(r);
      EXACT_UNROLL_ALL_ON_GPU
      for (int k = 0; k < kTaps; ++k) {
        if (k >= taps) break;
        take_input(kResults - 1 + k);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const double weight = weights[k][c];
          of_weights.add(c, weights[k][c]);
          EXACT_UNROLL
          for (int j = 0; j < kResults; ++j)
            add_product<HasFma>(wide[j + k][c], weight, sums[j][c], sizes[j][c]);
        }
      }
    });

    int32_t last_bits[Count];
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) {
      const int32_t of_products = of_inputs[c] + of_weights[c], own = of_bias[c];
      last_bits[c] = own < of_products ? own : of_products;
    }
    const Axis& axis = of.axes[0];
    T* to = reinterpret_cast<T*>(of.out.data) + site.out;
    uint32_t open[Count] = {};
    EXACT_UNROLL_ALL_ON_GPU
    for (int j = 0; j < kResults; ++j, to += spacing * axis.out) {
      const int32_t left = axis.size - site.places[0] - j * spacing;
      if (left <= 0) break;
      Vector<T, Count> results;
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) {
        Quick<float> quick = RunningSum{sums[j][c], sizes[j][c]}.rounded<T>(last_bits[c]);
        const bool is_open = (!quick.holds) | ((!of.has_zero_terms) & (quick.value != quick.value));
        results.set(c, quick.value);
        open[c] |= uint32_t(is_open & (c * lane.places[0] < left)) << j;
      }
      if (!kOnGpu && lane.out == 1 && count == Count && lane.places[0] == 0) {
        results.store(to);
      } else {
        for (int c = 0; c < count && c * lane.places[0] < left; ++c)
          to[c * lane.out] = T{results.at[c]};
      }
    }
    for (int c = 0; c < count; ++c) {
      EXACT_KEEP_LOOP
      for (int j = 0; open[c] != 0; open[c] >>= 1, ++j) {
        Site own = site;
        own.move(lane, c), own.places[0] += j * spacing, own.out += j * spacing * axis.out;
        if (open[c] & 1) redo_window(of, own);
      }
    }
  }

  template <class Visitor>
  EXACT_INLINE void each_run_of_taps(const Site& site, Visitor visit) const {
    const Axis* axes = of.axes;
    Site own = site;
    int32_t* taps = own.taps;
    const int32_t phases = lesser(skip, axes[0].taps);
    // One loop, as a GPU would keep a set of addresses for each of a nest.
    EXACT_KEEP_LOOP
    for (int32_t input = 0, phase = 0; input < of.inputs.size;) {
      own.image = site.image + input * of.inputs.image;
      own.weight = site.weight + input * of.inputs.weight + taps[0] * axes[0].weight +
                   taps[1] * axes[1].weight + taps[2] * axes[2].weight;
      visit(own);
      if (++taps[2] < axes[2].taps) continue;
      if (taps[2] = 0; (taps[0] += kTaps * skip) < axes[0].taps) continue;
      if ((taps[0] = ++phase) < phases) continue;
      if (taps[0] = phase = 0; ++taps[1] < axes[1].taps) continue;
      taps[1] = 0, ++input;
    }
  }
};

template <class Backend>
void correlate_directly(Backend& backend, const Correlation& given) {
  const Strips strips(given);
  const Correlation& of = strips.of;
  Nest<7> sites;
  const auto add_channels = [&] {
    sites.add(of.groups.size, step_of(of.groups, of.outputs.size));
    sites.add(of.outputs.size, step_of(of.outputs, 1));
  };
  if (strips.has_channels_last()) add_channels();
  sites.add(of.axes[2].size, step_of_place(of, 2));
  sites.add(strips.phases(), step_of_place(of, 0));
  sites.add(strips.count(), step_of_place(of, 0, strips.kResults * strips.spacing));
  sites.add(of.axes[1].size, step_of_place(of, 1));
  if (!strips.has_channels_last()) add_channels();
  sites.add(of.samples.size, step_of(of.samples));
  constexpr int kLanes = lanes<Backend, float>(1);
  visit_short_float(of.image.dtype, [&](auto stored) {
    using Kernel = CorrelateStrips<decltype(stored), kLanes, Backend::kVectorBytes != 16>;
    each(backend, Kernel{strips, sites}, sites.count(kLanes),
         strips.kResults * kLanes * (8 + of.taps() * of.inputs.size));
  });
}

}  // namespace exact::routines
