// Connectionist temporal classification (Graves et al., 2006), on logarithms in float64.
//
// A target of s labels has 2 s + 1 states: a blank before, between and after them. Lengths and
// labels that are out of range are clamped, after Python has raised for them.
#pragma once

#include "../math/wide/exponentials.h"
#include "call.h"

namespace exact::routines {

template <class T>
struct CtcCall {
  Matrices<T> logs;  // by time, sequence and class
  const int64_t *targets, *times, *labels;
  int64_t most_times, batch, classes, most_labels, blank;

  explicit CtcCall(const Call& call)
      : logs(call.matrices<T>(0)),
        targets(call.data<int64_t>(1)),
        times(call.data<int64_t>(2)),
        labels(call.data<int64_t>(3)),
        most_times(call['t']),
        batch(call['b']),
        classes(call['c']),
        most_labels(call['s']),
        blank(call.options[0]) {
    require(blank >= 0 && blank < classes && pitch() < 1 << 24,
            "the blank must be a class, and a target may have at most 8 million labels");
    require(call['n'] == count_of_paths() + batch, "the paths and the losses do not fit");
  }

  static EXACT_INLINE int64_t up_to(int64_t x, int64_t most) { return x < 0 ? 0 : lesser(x, most); }

  EXACT_INLINE int64_t pitch() const { return 2 * most_labels + 1; }
  int64_t count_of_paths() const { return batch * most_times * pitch(); }
  EXACT_INLINE int64_t length(int64_t b) const { return up_to(times[b], most_times); }
  EXACT_INLINE int states(int64_t b) const { return 2 * int(up_to(labels[b], most_labels)) + 1; }
  EXACT_INLINE int64_t label(int64_t b, int state) const {
    return state % 2 ? up_to(targets[b * most_labels + state / 2], classes - 1) : blank;
  }
};

// The largest, plus the logarithm of 1 and the others' shares.
EXACT_INLINE double log_sum(double a, double b, double c) {
  const double high = a > b ? a : b, low = a > b ? b : a, top = high > c ? high : c;
  const double shares = wide::exp(low - top).high + wide::exp((high > c ? c : high) - top).high;
  const double sum = a + b + c;
  return top == -wide::kInfinity ? sum
                                 : top + wide::rounded(wide::log2_of(1 + shares) * wide::kLn2);
}

// For each time and state, the paths from the start up to there, or with `is_reversed` those from
// the end. Both include that time's own probability.
template <class T>
struct CtcPaths {
  CtcCall<T> call;
  double *paths, *losses;
  double* rows;  // for each sequence: two of paths, after two impossible states, and one of skips
  bool is_reversed;

  template <class Team>
  EXACT_INLINE void operator()(int64_t b, const Team& team) const {
    const int64_t length = call.length(b), pitch = call.pitch() + 2;
    const int states = call.states(b);
    const auto state = [&](int s) EXACT_LAMBDA { return is_reversed ? states - 1 - s : s; };
    double *before = rows + 3 * b * pitch + 2, *after = before + pitch, *skips = after + pitch;
    team.each(states + 2, [&](int i) EXACT_LAMBDA {
      const int s = i - 2;
      before[s] = s == 0 ? 0 : -wide::kInfinity, after[s] = -wide::kInfinity;
      const bool may_skip = s >= 2 && call.label(b, state(s)) != call.label(b, state(s - 2));
      skips[s] = may_skip ? 0 : -wide::kInfinity;
    });
    for (int64_t step = 0; step < length; ++step) {
      const int64_t t = is_reversed ? length - 1 - step : step;
      double* out = paths + (b * call.most_times + t) * call.pitch();
      const auto combine = [=](int s) EXACT_LAMBDA {
        return log_sum(before[s], before[s - 1], before[s - 2] + skips[s]);
      };
      // The CPU's loop runs on vectors only without the look-up, which a GPU should start early.
      if (!kOnGpu) team.each(states, [=](int s) EXACT_LAMBDA { after[s] = combine(s); });
      team.each(states, [&](int s) EXACT_LAMBDA {
        const double own = call.logs(t, b, call.label(b, state(s)));
        out[state(s)] = after[s] = (kOnGpu ? combine(s) : after[s]) + own;
      });
      double* const done = after;
      after = before, before = done;
    }
    team.each(1, [&](int) EXACT_LAMBDA {
      losses[b] = 0 - log_sum(before[states - 1], before[states - 2], -wide::kInfinity);
    });
  }
};

template <class Backend, class T>
void find_paths(const Call& call, Backend& backend, const CtcCall<T>& own, double* paths,
                double* losses, bool is_reversed) {
  double* rows = call.allocate<double>(3 * own.batch * (own.pitch() + 2));
  backend.teams(CtcPaths<T>{own, paths, losses, rows, is_reversed}, own.batch,
                {own.pitch(), 0, 50 * own.pitch() * own.most_times});
}

template <class Backend>
void ctc_paths(const Call& call, Backend& backend) {
  call.visit_dtype([&](auto stored) {
    const CtcCall<decltype(stored)> own(call);
    double* paths = call.data<double>(4);
    find_paths(call, backend, own, paths, paths + own.count_of_paths(), false);
  });
}

// For each state, the next one with its label, or 0; and whether it is the first with that label.
struct CtcLink {
  int32_t next, is_first;
};

template <class T>
struct LinkStates {
  CtcCall<T> call;
  CtcLink* links;

  EXACT_INLINE void operator()(int64_t i) const {
    const int64_t b = i / call.pitch();
    const int own = int(i % call.pitch()), states = call.states(b);
    if (own >= states) return;
    const int64_t label = call.label(b, own);
    int next = own + 1, before = own - 1;
    while (next < states && call.label(b, next) != label) ++next;
    while (before >= 0 && call.label(b, before) != label) --before;
    links[i] = {next < states ? next : 0, before < 0};
  }
};

// As in torch, a class's probability less its states' shares of all paths, which are added in
// order.
template <class T>
struct CtcGradient {
  CtcCall<T> call;
  const double *forward, *losses;
  double* backward;  // which the shares replace
  const CtcLink* links;
  const T* gradients;
  T* out;
  bool drops_impossible;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t t = item / call.batch, b = item % call.batch;
    T* to = out + item * call.classes;
    if (t >= call.length(b) || (drops_impossible && losses[b] == wide::kInfinity))
      return team.each(int(call.classes), [=](int c) EXACT_LAMBDA { to[c] = 0; });
    const T* logs = call.logs.address(t, b, 0);
    const int64_t stride = call.logs.column_stride, row = (b * call.most_times + t) * call.pitch();
    const double g = gradients[b], loss = losses[b], *alpha = forward + row;
    double* shares = backward + row;
    const CtcLink* own = links + b * call.pitch();
    const int states = call.states(b);
    team.each(states, [&](int s) EXACT_LAMBDA {
      const double log = logs[call.label(b, s) * stride];
      shares[s] = (alpha[s] + shares[s]) - (log == -wide::kInfinity ? 0 : log) + loss;
    });
    team.each(states, [=](int s) EXACT_LAMBDA { shares[s] = wide::exp(shares[s]).high; });
    const double unless_impossible = loss - loss;
    team.each(int(call.classes), [=](int c) EXACT_LAMBDA {
      to[c] = narrow<T>(T((wide::exp(logs[c * stride]).high + unless_impossible) * g));
    });
    team.each(states, [&](int first) EXACT_LAMBDA {
      if (!own[first].is_first) return;
      double sum = shares[first];
      for (int s = own[first].next; s != 0; s = own[s].next) sum += shares[s];
      const int64_t c = call.label(b, first);
      to[c] = narrow<T>(T((wide::exp(logs[c * stride]).high - sum) * g));
    });
  }
};

template <class Backend>
void ctc_gradient(const Call& call, Backend& backend) {
  call.visit_dtype([&](auto stored) {
    using T = decltype(stored);
    const CtcCall<T> own(call);
    double* backward = call.allocate<double>(own.count_of_paths());
    find_paths(call, backend, own, backward, call.allocate<double>(own.batch), true);
    CtcLink* links = call.allocate<CtcLink>(own.batch * own.pitch());
    each(backend, LinkStates<T>{own, links}, own.batch * own.pitch(), own.pitch());
    const double* forward = call.data<double>(4);
    const CtcGradient<T> kernel{own,
                                forward,
                                forward + own.count_of_paths(),
                                backward,
                                links,
                                call.data<T>(5),
                                call.data<T>(6),
                                call.options[1] != 0};
    const int64_t width = std::max(own.pitch(), own.classes);
    backend.teams(kernel, own.most_times * own.batch, {width, 0, 30 * width});
  });
}

}  // namespace exact::routines
