// The weight's gradient of a correlation with few channels in a group. `out` holds the gradient of
// the result. A member has a run of taps, and a part of the strips that they meet.
#pragma once

#include <array>
#include <tuple>

#include "direct.h"

namespace exact::routines {

// A site's `weight` is its place among the parts.
template <class T, int Count, bool HasFma>
struct AddStripsByTap : Strips {
  static constexpr int kLeastBlocks = 2;

  Nest<12> members;
  Nest<5> own_strips;
  int64_t strips_of_member, tap_stride;
  RunningSum* parts;

  EXACT_INLINE void operator()(uint64_t index) const {
    Site first;
    const int count = lesser(Count, members.template move<Count>(first, index));
    const Site& lane = members.steps[0];
    const int taps = taps_from(first.taps[0]);
    double totals[kTaps][Count] = {}, sizes[kTaps][Count] = {};
    EXACT_KEEP_LOOP
    for (int64_t strip = 0; strip < strips_of_member; ++strip) {
      Site site = first;
      own_strips.move(site, strip);
      Columns<Count> results{site.out, lane.out, {}, {}}, met = inputs_at<Count>(site, lane, count);
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) {
        const bool exists = (c < count) & (site.sample + c * lane.sample < of.samples.size) &
                            (site.places[1] + c * lane.places[1] < of.axes[1].size) &
                            (site.places[2] + c * lane.places[2] < of.axes[2].size);
        results.places[c] = site.places[0] + c * lane.places[0];
        results.limits[c] = exists ? of.axes[0].size : 0;
        met.limits[c] = exists ? met.limits[c] : 0;
      }
      float inputs[kInputs][Count], slopes[kResults][Count];
      load_inputs<T>(met, taps, inputs);
      results.load(reinterpret_cast<const T*>(of.out.data), spacing, of.axes[0].out, kResults,
                   slopes);
      double wide[kInputs][Count], factors[kResults][Count];
      const auto take_input = [&](int r) EXACT_LAMBDA {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) wide[r][c] = inputs[r][c];
      };
      EXACT_UNROLL
      for (int j = 0; j < kResults; ++j) {
        if (j > 0) take_input(j - 1);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) factors[j][c] = slopes[j][c];
      }
      EXACT_UNROLL_ALL_ON_GPU
      for (int k = 0; k < kTaps; ++k) {
        if (k >= taps) break;
        take_input(kResults - 1 + k);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          double sum = wide[k][c] * factors[0][c], own_sizes = 0;
          EXACT_UNROLL
          for (int j = 1; j < kResults; ++j)
            add_product<HasFma>(wide[j + k][c], factors[j][c], sum, own_sizes);
          totals[k][c] += sum, sizes[k][c] += own_sizes + libm::fabs(totals[k][c]);
        }
      }
    }
    EXACT_UNROLL_ALL_ON_GPU
    for (int k = 0; k < kTaps; ++k) {
      for (int c = 0; c < count && k < taps; ++c)
        parts[first.weight + c * lane.weight + k * tap_stride] = {totals[k][c], sizes[k][c]};
    }
  }
};

// The terms of one element of a weight's gradient.
struct TapTerms {
  const Correlation& of;
  Site site;

  EXACT_INLINE double operator[](uint64_t index) const {
    int64_t image = site.image, out = site.out;
    bool is_inside = true;
    EXACT_UNROLL
    for (int d = 2; d >= 0; --d) {
      const Axis& axis = of.axes[d];
      const int32_t place = take_digit(index, axis.size), input = axis.input(place, site.taps[d]);
      image += input * axis.image, out += place * axis.out, is_inside &= axis.has(input);
    }
    const double input = is_inside ? of.image.get<float>(image + index * of.samples.image) : 0;
    return input * of.out.get<float>(out + index * of.samples.out);
  }

  template <class Sum>
  EXACT_INLINE void add_to(Sum& sum) const {
    for (int64_t k = 0; k < of.places(); ++k) sum.add((*this)[k], 1.0);
  }
};

// A team adds up the parts of one result, and shares its terms if they leave it open. A NaN is open
// too, as a strip may have met an infinite input beyond the last result.
struct MergeTaps {
  static constexpr int kLeastBlocks = 2;

  Correlation of;
  Nest<6> results;
  const RunningSum* parts;
  int64_t count;  // of each result
  int32_t members;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    TapTerms terms{of, {}};
    results.move(terms.site, item);
    const RunningSum sum = merged<RunningSum>(
        team, members, count, [&](int64_t k) EXACT_LAMBDA { return parts[item * count + k]; });
    const AnyFloats to = of.weight.from(terms.site.weight);
    Quick<float> quick{0};
    visit_short_float(to.dtype,
                      [&](auto stored) EXACT_LAMBDA { quick = sum.rounded<decltype(stored)>(); });
    if (quick.holds && quick.value == quick.value)
      return team.each(1, [&](int) EXACT_LAMBDA { to.store(0, quick.value); });
    const Estimate estimate = merged<Estimate>(team, members, [&](int member) EXACT_LAMBDA {
      Estimate own;
      for (int64_t k = member; k < of.places() && own.high == own.high; k += 4 * members) {
        double four[4];
        EXACT_UNROLL
        for (int i = 0; i < 4; ++i)
          four[i] = k + i * members < of.places() ? terms[k + i * members] : 0;
        for (const double term : four) own.add(term);
      }
      return own;
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      if (!store_if_settled<float>(estimate, 1, to.dtype, to.data))
        store_exact_dot<ExactShortDot>(terms, to.dtype, to.data);
    });
  }
};

// The steps along a weight's taps, inputs, outputs and groups, which is the order of its parts.
inline std::array<std::pair<int64_t, Site>, 6> loops_of_weight(const Correlation& of) {
  std::array<std::pair<int64_t, Site>, 6> loops{{{},
                                                 {},
                                                 {},
                                                 {of.inputs.size, step_of(of.inputs)},
                                                 {of.outputs.size, step_of(of.outputs)},
                                                 {of.groups.size, step_of(of.groups)}}};
  for (int d = 0; d < 3; ++d) {
    auto& [size, step] = loops[d];
    size = of.axes[d].taps, step.taps[d] = 1, step.weight = of.axes[d].weight;
  }
  return loops;
}

template <class Backend>
void merge_taps(Backend& backend, const Correlation& of, const RunningSum* parts, int64_t count) {
  Nest<6> elements;
  for (const auto& [size, step] : loops_of_weight(of)) elements.add(size, step);
  const TeamSize size = team_for_sum(std::max(count, of.places() / 1024));
  backend.teams(MergeTaps{of, elements, parts, count, int32_t(size.members)}, elements.count(),
                size);
}

template <class Backend>
void find_weight_directly(const Call& call, Backend& backend, const Correlation& given) {
  constexpr int kLanes = lanes<Backend, float>(1);
  const Strips strips(given);
  const Correlation& of = strips.of;
  const Axis* axes = of.axes;
  const int64_t results = of.groups.size * of.outputs.size * of.inputs.size * of.taps();

  // Each loop over the strips is dealt out among some parts, until there are enough members.
  Site of_sample = step_of(of.samples);
  of_sample.sample = 1;
  const std::pair<int64_t, Site> loops[] = {
      {axes[2].size, step_of_place(of, 2)},
      {strips.phases(), step_of_place(of, 0)},
      {strips.count(), step_of_place(of, 0, strips.kResults * strips.spacing)},
      {axes[1].size, step_of_place(of, 1)},
      {of.samples.size, of_sample}};
  int64_t wanted = runs_of(kOnGpu ? 1 << 20 : 1 << 12, results), parts = 1;
  if (!strips.has_channels_last()) wanted = std::max<int64_t>(wanted, kOnGpu ? 32 : kLanes);
  Nest<5> of_parts, own_strips;
  for (auto [size, step] : loops) {
    // The phases of a spacing cannot run over.
    const bool is_phase = step.places[0] == 1;
    int64_t share = std::clamp<int64_t>(wanted, 1, std::max<int64_t>(size, 1));
    while (is_phase && size % share != 0) --share;
    if (!kOnGpu && parts == 1 && share > kLanes && !is_phase) share -= share % kLanes;
    Site later;
    later.move(step, share), own_strips.add(runs_of(size, share), later);
    step.weight = parts, of_parts.add(share, step);
    parts *= share, wanted = runs_of(wanted, share);
  }

  Site steps[6];
  int64_t sizes[6], stride = parts;
  for (int d = 0; d < 6; stride *= sizes[d++])
    std::tie(sizes[d], steps[d]) = loops_of_weight(of)[d], steps[d].weight = stride;

  Nest<12> members;
  const auto add_parts = [&](int first, int end) {
    for (int d = first; d < std::min(end, of_parts.rank); ++d)
      members.add(of_parts.sizes[d], of_parts.steps[d]);
  };
  // Lanes share their taps. Members that read the same inputs are neighbours.
  strips.has_channels_last() ? members.add(sizes[5], steps[5]) : add_parts(0, 1);
  if (members.rank == 0) members.rank = 1;
  for (const int d : {2, 1}) members.add(sizes[d], steps[d]);
  Site next_run;
  next_run.move(steps[0], strips.kTaps * strips.skip);
  members.add(std::min(strips.skip, axes[0].taps), steps[0]);
  members.add(runs_of(axes[0].taps, strips.kTaps * strips.skip), next_run);
  for (const int d : {3, 4}) members.add(sizes[d], steps[d]);
  add_parts(!strips.has_channels_last(), 5);
  if (!strips.has_channels_last()) members.add(sizes[5], steps[5]);

  RunningSum* sums = call.allocate<RunningSum>(results * parts);
  visit_short_float(of.image.dtype, [&](auto stored) {
    using Kernel = AddStripsByTap<decltype(stored), kLanes, Backend::kVectorBytes != 16>;
    const Kernel kernel{strips, members, own_strips, own_strips.count(), parts * strips.skip, sums};
    each(backend, kernel, members.count(kLanes), 64 * kLanes * own_strips.count());
  });
  merge_taps(backend, of, sums, parts);
}

}  // namespace exact::routines
