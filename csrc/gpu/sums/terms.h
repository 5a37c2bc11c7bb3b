// Loads one thread's share of a line's terms, and adds it to an estimate or to an exact sum.
#pragma once

#include "../../math/sums/long_sum.h"
#include "../../math/sums/rounding.h"
#include "../line_job.h"
#include "../line_tuning.h"

namespace exact::gpu {

// The terms of a plain sum: `Length` adjacent elements of type T, or zeros past the end.
template <class T, int Length>
struct StoredTerms {
  using Term = Compute<T>;
  static constexpr int kLength = Length, kPrecision = kPrecisionOf<T>;
  // How many such loads a thread keeps in flight, unless each is a full pack.
  static constexpr int kLoads = sizeof(T) == 8 ? 8 : 16;

  Pack<T, Length> x;

  static EXACT_INLINE StoredTerms load(const LineJob& job, const Offsets& offsets) {
    return {load_aligned<Length>(job.at<T>(kX, offsets))};
  }
  EXACT_INLINE Term operator[](int i) const { return x.widened(i); }
};

// The terms of a norm's weight gradient.
template <class T, int Length>
struct WeightTerms {
  using Term = float;
  static constexpr int kLength = Length, kPrecision = 24, kLoads = 8;

  Pack<T, Length> x, gradient;
  Statistics statistics;

  static EXACT_INLINE WeightTerms load(const LineJob& job, const Offsets& offsets) {
    return {load_aligned<Length>(job.at<T>(kX, offsets)),
            load_aligned<Length>(job.at<T>(kSecond, offsets)),
            *job.at<Statistics>(kStatistics, offsets)};
  }
  EXACT_INLINE Term operator[](int i) const {
    return gradient.widened(i) * statistics.normalised(x.widened(i));
  }
};

// Adds term(0) to term(Count - 1), which are in registers. Returns their magnitudes.
template <int Count, int Precision, class Term>
EXACT_INLINE Magnitudes add_chunk(Estimate& sum, Term term) {
  Magnitudes magnitudes;
  if constexpr (Precision == 53) {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) sum.add(term(i));
  } else {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) magnitudes.add(term(i));
    const double bound = magnitudes.bound(Count);
    if (bound <= magnitudes.exact_limit(Precision)) {
      double plain = term(0);
      EXACT_UNROLL
      for (int i = 1; i < Count; ++i) plain += double(term(i));
      sum.add(plain);
    } else {
      SplitSum split;
      EXACT_UNROLL
      for (int i = 0; i < Count; ++i) split.add(term(i), bound);
      sum.merge(split.estimate(magnitudes, Count, Precision));
    }
  }
  return magnitudes;
}

// Calls visit(loaded) for this member's share of load(0) to load(count - 1), `Loads` at a time.
template <int Loads, class Team, class Load, class Visitor>
EXACT_INLINE void each_round(const Team& team, int64_t count, Load load, Visitor visit) {
  EXACT_KEEP_LOOP
  for (int64_t first = team.member(); first < count; first += Loads * team.size()) {
    const uint32_t left = count - first < 1 << 30 ? uint32_t(count - first) : 1 << 30;
    decltype(load(0)) loaded[Loads] = {};
    EXACT_UNROLL
    for (uint32_t k = 0; k < Loads; ++k) {
      if (k * team.size() < left) loaded[k] = load(first + k * team.size());
    }
    visit(loaded);
  }
}

// Each load holds terms of `Width` lines: first those of one line, then those of the next.
template <int Loads, int Width, class Team, class Load>
EXACT_INLINE void add_terms(Estimate (&sums)[Width], const Team& team, int64_t count, Load load) {
  using Loaded = decltype(load(0));
  constexpr int kEach = Loaded::kLength / Width;
  each_round<Loads>(team, count, load, [&](const Loaded(&loaded)[Loads]) EXACT_LAMBDA {
    EXACT_UNROLL
    for (int w = 0; w < Width; ++w) {
      add_chunk<Loads * kEach, Loaded::kPrecision>(
          sums[w], [&](int i) EXACT_LAMBDA { return loaded[i / kEach][w * kEach + i % kEach]; });
    }
  });
}

// The whole team's exact sum of load(0)[0] to load(count - 1)[0].
template <class Team, class Load>
EXACT_INLINE auto exact_sum_of(const Team& team, int64_t count, Load load) {
  using Loaded = decltype(load(0));
  constexpr int kLoads = 4;
  LongSum<typename Loaded::Term> sum;
  each_round<kLoads>(team, count, load, [&](const Loaded(&loaded)[kLoads]) EXACT_LAMBDA {
    EXACT_UNROLL
    for (int k = 0; k < kLoads; ++k) sum.add(loaded[k][0]);
  });
  team.merge(sum);
  return sum;
}

}  // namespace exact::gpu
