// One row's operands, as the members of its team load and store them.
#pragma once

#include "../../math/rows/formulas.h"
#include "../../math/rows/shares.h"
#include "../sums/terms.h"

namespace exact::gpu {

struct RowJob : LineJob {
  using LineJob::LineJob;

  bool packed;  // whether all operands lie along memory
  bool held;    // whether a row is whole packs, which fit in its team's registers
  bool has_wide_weights;
  uint32_t rows_ahead;  // which a held row prefetches, or 0
  float number;
  Divisor divisor;
  double depth;  // of a sum's additions
};

template <int Count>
struct Values {
  float of[Count];

  EXACT_INLINE void add_to(PlainSum& sum) const {
    EXACT_UNROLL
    for (const float value : of) sum.add(value);
  }
};

struct Largest {
  float value = -INFINITY;

  EXACT_INLINE void merge(Largest other) { value = libm::fmax(value, other.value); }

  template <class T, int Count>
  EXACT_INLINE void add(const Pack<T, Count>& pack) {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) merge({pack.widened(i)});
  }

  template <int Count>
  EXACT_INLINE void add(const Values<Count>& values) {
    EXACT_UNROLL
    for (const float value : values.of) merge({value});
  }
};

template <class T, class Formula, class Block>
class RowOperands {
 public:
  EXACT_INLINE RowOperands(const RowJob& job, Block block) : job_(job), team_(block, job.team) {
    const int64_t line = team_.number(block.index());
    const Offsets offsets = job.across.locate(line < job.lines ? line : 0);
    x_ = job.at<T>(kX, offsets);
    gradient_ = job.at<T>(kSecond, offsets);
    out_ = job.at<T>(kOut, offsets);
    statistics_ = job.at<Statistics>(kStatistics, offsets);
    length_ = line < job.lines ? uint32_t(job.length) : 0;
  }

  EXACT_INLINE float number() const { return job_.number; }

  EXACT_INLINE Statistics given() const { return *statistics_; }

  EXACT_INLINE void publish(Statistics statistics) const {
    if (job_.data[kStatistics] && length_ != 0 && team_.member() == 0) *statistics_ = statistics;
  }

 protected:
  template <int Count>
  struct Loaded {
    Pack<T, Count> x, gradient;
  };

  template <int Count>
  EXACT_INLINE Loaded<Count> load(uint32_t position) const {
    Loaded<Count> loaded{load_aligned<Count>(x_ + offset<Count>(kX, position)), {}};
    if constexpr (Formula::kHasGradient)
      loaded.gradient = load_aligned<Count>(gradient_ + offset<Count>(kSecond, position));
    return loaded;
  }

  // The compiler drops the loads of what `function` does not use.
  template <class Function, int Count>
  EXACT_INLINE Values<Count> apply(Function function, const Loaded<Count>& loaded,
                                   uint32_t position) const {
    const auto weight = weights<Count>(kWeight, position, 1);
    const auto bias = weights<Count>(kBias, position, -0.0f);
    Values<Count> values;
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) {
      values.of[i] = function(
          rows::Element{loaded.x.widened(i), loaded.gradient.widened(i), weight.of[i], bias.of[i]});
    }
    return values;
  }

  template <int Count>
  EXACT_INLINE void write(const Values<Count>& values, uint32_t position) const {
    *reinterpret_cast<Pack<T, Count>*>(out_ + offset<Count>(kOut, position)) =
        narrow_pack<T>(values.of);
  }

  template <int Count>
  EXACT_INLINE void write_shares(Values<Count> parts, uint32_t position, Magnitudes all,
                                 const Shares& shares) const {
    if (__builtin_expect(all.least >= Magnitudes::key(bits_of(Shares::kLeastPart)), 1)) {
      EXACT_UNROLL
      for (float& part : parts.of) part = shares.of(part);
    } else {
      EXACT_UNROLL
      for (float& part : parts.of) part = divide(part, shares.total);
    }
    write(parts, position);
  }

  // Replaces each member's sum of its own terms by that of all.
  EXACT_INLINE Estimate estimate(PlainSum& sum) const {
    team_.merge(sum);
    return sum.estimate(length_, job_.depth, 24);
  }

  EXACT_INLINE void prefetch_later_row() const {
    const int64_t line = int64_t(team_.block.index()) + job_.rows_ahead;
    if (job_.rows_ahead == 0 || team_.member() != 0 || line >= job_.lines) return;
    const Offsets offsets = job_.across.locate(line);
    prefetch_packs(job_.at<T>(kX, offsets), length_ * sizeof(T));
    if (Formula::kHasGradient) prefetch_packs(job_.at<T>(kSecond, offsets), length_ * sizeof(T));
  }

  const RowJob& job_;
  Team<Block> team_;
  const T *x_, *gradient_;
  T* out_;
  uint32_t length_;  // 0 past the last row

 private:
  template <int Count>
  EXACT_INLINE int64_t offset(Role role, uint32_t position) const {
    return Count > 1 ? position : position * job_.along.outermost_strides.of[role];
  }

  template <int Count>
  EXACT_INLINE Values<Count> weights(Role role, uint32_t position, float absent) const {
    Values<Count> values;
    const auto read = [&](const auto* first) EXACT_LAMBDA {
      const auto pack = load_aligned<Count>(first + offset<Count>(role, position));
      EXACT_UNROLL
      for (int i = 0; i < Count; ++i) values.of[i] = pack.widened(i);
    };
    if (!job_.data[role]) {
      EXACT_UNROLL
      for (int i = 0; i < Count; ++i) values.of[i] = absent;
    } else if (kIs16Bit<T> && job_.has_wide_weights) {
      read(reinterpret_cast<const float*>(job_.data[role]));
    } else {
      read(reinterpret_cast<const T*>(job_.data[role]));
    }
    return values;
  }

  Statistics* statistics_;
};

}  // namespace exact::gpu
