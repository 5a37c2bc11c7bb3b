// Batch and group norm, by the formulas of rules/normalization.py. F is the type of their steps.
//
// The options are the number of groups, or 0 for batch norm; whether
// the statistics are the input's own; the bits of eps; and those of the momentum.
#pragma once

#include "../../math/arithmetic/rsqrt.h"
#include "../../math/formulas.h"
#include "channel_sums.h"

namespace exact::routines {

// A set is the elements that share their statistics.
struct NormSets {
  ChannelLayout layout;
  int64_t groups, channels_of_group;

  // The first tensor is contiguous, or would be with its channels last.
  explicit NormSets(const Call& call) : groups(call.options[0]) {
    const View& x = call.tensors[0];
    require(x.rank > 1, "the input needs a dimension for the channels");
    const auto is_dense = [&](bool is_last) {
      int64_t stride = is_last ? x.sizes[1] : 1;
      for (int d = x.rank - 1; d >= 0; --d) {
        if (x.data && x.sizes[d] > 1 && x.strides[d] != (is_last && d == 1 ? 1 : stride))
          return false;
        stride *= is_last && d == 1 ? 1 : x.sizes[d];
      }
      return true;
    };
    layout = {x.sizes[0], x.sizes[1],
              count_of({nullptr, x.dtype, x.rank - 2, x.sizes + 2, nullptr, false}), false};
    layout.has_channels_last = layout.places == 1 || !is_dense(false);
    require(is_dense(layout.has_channels_last), "the input must be dense");
    require(groups >= 0 && (groups == 0 || layout.channels % groups == 0) && call['s'] == count() &&
                (call['w'] < 0 || call['w'] == layout.channels),
            "the statistics or the weights do not fit the channels");
    channels_of_group = groups ? layout.channels / groups : 1;
  }

  EXACT_INLINE int64_t count() const { return groups ? layout.samples * groups : layout.channels; }
  EXACT_INLINE int64_t size() const {
    return layout.places * (groups ? channels_of_group : layout.samples);
  }
  EXACT_INLINE int64_t of(int64_t sample, uint64_t channel) const {
    take_digit(channel, channels_of_group);
    return sample * groups + channel;
  }
  EXACT_INLINE Box of_channel(int64_t channel) const { return {0, layout.samples, channel, 1}; }
  EXACT_INLINE Box box(uint64_t set) const {
    if (!groups) return of_channel(set);
    const int64_t group = take_digit(set, groups);
    return {int64_t(set), 1, group * channels_of_group, channels_of_group};
  }
};

template <class F>
struct NormFormula {
  using Real = F;

  NormSets sets;
  AnyFloats x, g;
};

template <class F>
struct Elements : NormFormula<F> {
  static constexpr bool kHasGradient = false;
  using Values = Few<F, 1>;
  using Terms = Few<F, 1>;

  EXACT_INLINE Values values(int64_t, int64_t) const { return {}; }
  static EXACT_INLINE Terms of(F x, F, Values) { return {{x}}; }
};

template <class F>
struct SquaredDeviations : NormFormula<F> {
  static constexpr bool kHasGradient = false;
  using Values = Few<double, 1>;
  using Terms = Few<double, 1>;

  const double* means;

  EXACT_INLINE Values values(int64_t sample, int64_t channel) const {
    return {{means[this->sets.of(sample, channel)]}};
  }
  static EXACT_INLINE Terms of(F x, F, Values mean) {
    return {{(x - mean.at[0]) * (x - mean.at[0])}};
  }
};

// An absent weight or bias changes nothing.
template <class F>
struct Normalised : NormFormula<F> {
  static constexpr bool kHasGradient = false;
  using Values = Few<F, 4>;

  F *means, *scales;
  AnyFloats weight, bias;

  EXACT_INLINE Values values(int64_t sample, int64_t channel) const {
    const int64_t set = this->sets.of(sample, channel);
    return {{means[set], scales[set], weight.data ? F(weight[channel]) : 1,
             bias.data ? F(bias[channel]) : -F(0)}};
  }
  static EXACT_INLINE F normalised(F x, F mean, F scale) { return (x - mean) * scale; }
  static EXACT_INLINE F of(F x, F, Values own) {
    return normalised(x, own.at[0], own.at[1]) * own.at[2] + own.at[3];
  }
};

// For the two means of a set, and the gradients of a channel's weight and bias.
template <class F>
struct GradientTerms : Normalised<F> {
  static constexpr bool kHasGradient = true;
  using Terms = Few<F, 4>;

  static EXACT_INLINE Terms of(F x, F g, Few<F, 4> own) {
    const F n = Normalised<F>::normalised(x, own.at[0], own.at[1]), h = g * own.at[2];
    return {{h, h * n, g * n, g}};
  }
};

template <class F>
struct InputGradient : Normalised<F> {
  static constexpr bool kHasGradient = true;
  using Values = Few<F, 5>;

  const F* centres;  // the two means of each set, or null if the statistics are constants

  EXACT_INLINE Values values(int64_t sample, int64_t channel) const {
    const Few<F, 4> own = Normalised<F>::values(sample, channel);
    const F* two = centres + 2 * this->sets.of(sample, channel);
    return {{own.at[0], own.at[1], own.at[2], centres ? two[0] : 0, centres ? two[1] : 0}};
  }
  EXACT_INLINE F of(F x, F g, Values own) const {
    const F h = g * own.at[2], n = Normalised<F>::normalised(x, own.at[0], own.at[1]);
    const F centred = h - own.at[3] - n * own.at[4];
    return (centres ? centred : h) * own.at[1];
  }
};

template <class F>
EXACT_INLINE F scale_of(double variance, double eps) {
  const Quick<double> quick = Rsqrt<double>::quick(variance + eps);
  return narrow<F>(F(quick.holds ? quick.value : Rsqrt<double>::slow(variance + eps)));
}

template <class F>
struct ReadRunningStatistics {
  AnyFloats mean, variance;
  F *means, *scales;
  double eps;

  EXACT_INLINE void operator()(int64_t i) const {
    means[i] = mean[i], scales[i] = scale_of<F>(variance[i], eps);
  }
};

template <class Sums>
struct FindMeans {
  Sums sums;
  int32_t members;
  double* means;

  template <class Team>
  EXACT_INLINE void operator()(int64_t set, const Team& team) const {
    const NormSets& sets = sums.formula.sets;
    sums.template finish<double>(team, members, sets.box(set), 0, sets.size(),
                                 [&](double mean) EXACT_LAMBDA { means[set] = mean; });
  }
};

template <class Sums, class F>
struct FindScales {
  Sums sums;
  int32_t members;
  F *means, *scales;
  AnyFloats running_mean, running_variance;
  double eps, momentum;

  template <class Team>
  EXACT_INLINE void operator()(int64_t set, const Team& team) const {
    const NormSets& sets = sums.formula.sets;
    sums.template finish<double>(
        team, members, sets.box(set), 0, 1, [&](double squares) EXACT_LAMBDA {
          const double count = sets.size(), variance = squares / count;
          const F mean = means[set] = narrow<F>(F(sums.formula.means[set]));
          scales[set] = scale_of<F>(variance, eps);
          const auto move = [&](AnyFloats running, double own) EXACT_LAMBDA {
            if (running.data && count > 0)
              running.store(set, Lerp<double>::quick(running[set], own, momentum).value);
          };
          move(running_mean, mean), move(running_variance, variance * count / (count - 1));
        });
  }
};

// A team has one of the two sums of a channel, or after those one of the two means of a set.
template <class Sums, class F>
struct FindGradients {
  Sums sums;
  int32_t members;
  F *of_weight, *of_bias, *centres;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const NormSets& sets = sums.formula.sets;
    const int64_t set = item / 2 - sets.layout.channels, second = item % 2;
    const bool is_mean = set >= 0;
    F* to = is_mean ? centres + 2 * set + second : (second ? of_bias : of_weight) + item / 2;
    sums.template finish<F>(team, members, is_mean ? sets.box(set) : sets.of_channel(item / 2),
                            (is_mean ? 0 : 2) + second, is_mean ? sets.size() : 1,
                            [&](F total) EXACT_LAMBDA { *to = total; });
  }
};

template <class Sums>
TeamSize team_for_sets(const Sums& sums, const NormSets& sets) {
  const bool spans_samples = !sets.groups && !sums.cover.joins_samples;
  return team_for_sum(sums.cover.parts() *
                      (spans_samples ? sets.layout.samples : sets.channels_of_group));
}

inline void require_like_input(const Call& call, std::initializer_list<int> arrays) {
  for (const int which : arrays) {
    const View& view = call.tensors[which];
    require((view.dtype == DType::float64) == (call.dtype == DType::float64) &&
                lie_alike(view, call.tensors[0]),
            "the dtypes or the layouts differ");
  }
}

template <class Backend>
void norm(const Call& call, Backend& backend) {
  const NormSets sets(call);
  const std::vector<View>& all = call.tensors;
  const bool is_batch = sets.groups == 0, is_training = call.options[1];
  require_like_input(call, {0, 5});
  require(is_training ? is_batch || (!all[6].data && !all[7].data)
                      : is_batch && all[6].data && all[7].data,
          "only batch norm has running statistics, and it needs them unless it is training");
  call.visit_dtype([&](auto real) {
    using F = decltype(real);
    const NormFormula<F> of{sets, all[0], {}};
    F *means = call.data<F>(3), *scales = call.data<F>(4);
    if (is_training) {
      double* wide_means = call.allocate<double>(sets.count());
      const auto sums = sum_channels(call, backend, sets.layout, is_batch, Elements<F>{of});
      const TeamSize size = team_for_sets(sums, sets);
      const int32_t members = size.members;
      backend.teams(FindMeans<decltype(sums)>{sums, members, wide_means}, sets.count(), size);
      const auto squares =
          sum_channels(call, backend, sets.layout, is_batch, SquaredDeviations<F>{of, wide_means});
      backend.teams(FindScales<decltype(squares), F>{squares, members, means, scales, all[6],
                                                     all[7], call.number(2), call.number(3)},
                    sets.count(), size);
    } else {
      each(backend, ReadRunningStatistics<F>{all[6], all[7], means, scales, call.number(2)},
           sets.count(), 64);
    }
    map_channels(backend, sets.layout, is_batch, Normalised<F>{of, means, scales, all[1], all[2]},
                 all[5]);
  });
}

// The statistics are the mean and the scale, or else the running mean and variance.
template <class Backend>
void norm_backward(const Call& call, Backend& backend) {
  const NormSets sets(call);
  const std::vector<View>& all = call.tensors;
  const bool is_batch = sets.groups == 0, is_training = call.options[1];
  require_like_input(call, {0, 1, all[7].data ? 7 : 0});
  require(!is_training || (all[3].dtype == call.dtype && all[4].dtype == call.dtype),
          "the dtypes differ");
  call.visit_dtype([&](auto real) {
    using F = decltype(real);
    Normalised<F> of{{sets, all[1], all[0]}, call.data<F>(3), call.data<F>(4), all[2], {}};
    F* centres = is_training ? call.allocate<F>(2 * sets.count()) : nullptr;
    if (!is_training) {
      of.means = call.allocate<F>(2 * sets.count()), of.scales = of.means + sets.count();
      each(backend, ReadRunningStatistics<F>{all[3], all[4], of.means, of.scales, call.number(2)},
           sets.count(), 64);
    }
    const auto sums = sum_channels(call, backend, sets.layout, is_batch, GradientTerms<F>{of});
    const TeamSize size = team_for_sets(sums, sets);
    backend.teams(FindGradients<decltype(sums), F>{sums, int32_t(size.members), call.data<F>(5),
                                                   call.data<F>(6), centres},
                  2 * (sets.layout.channels + is_training * sets.count()), size);
    if (all[7].data)
      map_channels(backend, sets.layout, is_batch, InputGradient<F>{of, centres}, all[7]);
  });
}

}  // namespace exact::routines
