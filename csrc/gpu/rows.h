// The row-wise formulas on a GPU. A team reads its row once for each step, mostly from the cache.
#pragma once

#include "../math/rows/formulas.h"
#include "sums/terms.h"

namespace exact::gpu {

struct RowJob : LineJob {
  using LineJob::LineJob;

  bool packed;  // whether all operands lie along memory
  bool has_wide_weights;
  uint32_t kept_packs;  // of each thread, in shared memory
  float eps;
  Divisor divisor;
  double depth;  // of a sum's additions
};

template <class T, class Formula, class Block>
class Row {
 public:
  EXACT_INLINE Row(const RowJob& job, Block block) : job_(job), team_(block, job.team) {
    const int64_t line = team_.number(block.index());
    const Offsets offsets = job.across.locate(line < job.lines ? line : 0);
    x_ = job.at<T>(kX, offsets);
    gradient_ = job.at<T>(kSecond, offsets);
    out_ = job.at<T>(kOut, offsets);
    statistics_ = job.at<Statistics>(kStatistics, offsets);
    length_ = line < job.lines ? uint32_t(job.length) : 0;
    head_ = elements_before_pack(x_);
    uintptr_t addresses = uintptr_t(out_ + head_);
    if (Formula::kHasGradient) addresses |= uintptr_t(gradient_ + head_);
    const bool packed = job.packed && addresses % kPackBytes == 0 && length_ > head_ &&
                        (!Formula::kHasWeight || head_ == 0);
    packs_ = packed ? (length_ - head_) / kLength : 0;
  }

  EXACT_INLINE float eps() const { return job_.eps; }

  EXACT_INLINE void publish(Statistics statistics) const {
    if (job_.data[kStatistics] && length_ != 0 && team_.member() == 0) *statistics_ = statistics;
  }

  EXACT_INLINE float max() const {
    Largest top{-INFINITY};
    each<kDeep>([&](const auto& loaded, uint32_t, uint32_t) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int i = 0; i < loaded.kCount; ++i) top.merge({loaded.x.widened(i)});
    });
    team_.merge(top);
    return top.value;
  }

  template <class Term>
  EXACT_INLINE float sum(Term term) const {
    return add_up<false>(term, {1, 1, 0});
  }
  template <class Term>
  EXACT_INLINE float sum_keeping(Term term) const {
    return add_up<true>(term, {1, 1, 0});
  }
  template <class Term>
  EXACT_INLINE float mean(Term term) const {
    return add_up<false>(term, job_.divisor);
  }

  template <class Result>
  EXACT_INLINE void store(Result result) const {
    each<kStoring>([&](const auto& loaded, uint32_t position, uint32_t)
                       EXACT_LAMBDA { write(apply(result, loaded, position), position); });
  }

  template <class Term, class Result>
  EXACT_INLINE void store_kept(Term term, Result result) const {
    const uint32_t kept = job_.kept_packs * team_.size();
    EXACT_KEEP_LOOP
    for (uint32_t pack = team_.member(), slot = 0; pack < packs_ && pack < kept;
         pack += team_.size(), ++slot) {
      Values<kLength> values;
      EXACT_UNROLL
      for (int i = 0; i < kLength; i += 4) {
        const Pack<float, 4> four = shelf(slot, i);
        EXACT_UNROLL
        for (int j = 0; j < 4; ++j) values.of[i + j] = result(four.get(j));
      }
      write(values, head_ + pack * kLength);
    }
    const auto whole = [=](rows::Element e) EXACT_LAMBDA { return result(term(e)); };
    each<kShallow>([&](const auto& loaded, uint32_t position, uint32_t)
                       EXACT_LAMBDA { write(apply(whole, loaded, position), position); },
                   kept);
  }

 private:
  static constexpr int kLength = kLengthOfPack<T>;
  // Packs in flight: many where memory is the limit, and few where the code is long.
  static constexpr int kDeep = Formula::kHasGradient ? 2 : 4, kShallow = 16 / kLength;
  static constexpr int kStoring = 2;
  static constexpr int kAdding =
      Formula::kHasExponentials && !Formula::kHasGradient ? kShallow : kDeep;

  struct Largest {
    float value;
    EXACT_INLINE void merge(Largest other) { value = libm::fmax(value, other.value); }
  };

  template <int Count>
  struct Loaded {
    static constexpr int kCount = Count;
    Pack<T, Count> x, gradient;
  };

  template <int Count>
  struct Values {
    float of[Count];
  };

  template <int Count>
  EXACT_INLINE int64_t offset(Role role, uint32_t position) const {
    return Count > 1 ? position : position * job_.along.outermost_strides.of[role];
  }

  template <int Count>
  EXACT_INLINE Loaded<Count> load(uint32_t position) const {
    Loaded<Count> loaded{load_aligned<Count>(x_ + offset<Count>(kX, position)), {}};
    if constexpr (Formula::kHasGradient)
      loaded.gradient = load_aligned<Count>(gradient_ + offset<Count>(kSecond, position));
    return loaded;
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

  // Where this thread keeps the terms i to i + 3 of its pack number `slot`.
  EXACT_INLINE Pack<float, 4>& shelf(uint32_t slot, int i) const {
    const Block& block = team_.block;
    return static_cast<Pack<float, 4>*>(
        block.spare_memory())[(slot * (kLength / 4) + i / 4) * block.threads() + block.thread()];
  }

  // Calls visit(loaded, position, slot) for this member's packs, and then for its other elements.
  template <int Loads, class Visitor>
  EXACT_INLINE void each(Visitor visit, uint32_t first_pack = 0) const {
    const uint32_t in_packs = packs_ * kLength, head = head_;
    walk<Loads, kLength>(visit, first_pack, packs_,
                         [=](uint32_t pack) EXACT_LAMBDA { return head + pack * kLength; });
    walk<4, 1>(visit, 0, length_ - in_packs,
               [=](uint32_t i) EXACT_LAMBDA { return i < head ? i : i + in_packs; });
  }

  template <int Loads, int Count, class Visitor, class Position>
  EXACT_INLINE void walk(Visitor visit, uint32_t begin, uint32_t end, Position position) const {
    EXACT_KEEP_LOOP
    for (uint32_t first = begin + team_.member(); first < end; first += Loads * team_.size()) {
      Loaded<Count> loaded[Loads];
      EXACT_UNROLL
      for (int k = 0; k < Loads; ++k) {
        const uint32_t own = first + k * team_.size();
        loaded[k] = load<Count>(position(own < end ? own : first));
      }
      EXACT_UNROLL
      for (int k = 0; k < Loads; ++k) {
        const uint32_t own = first + k * team_.size();
        if (k == 0 || own < end) visit(loaded[k], position(own), own >> team_.bits);
      }
    }
  }

  template <bool Keeps, class Term>
  EXACT_INLINE float add_up(Term term, Divisor divisor) const {
    PlainSum plain;
    each<kAdding>([&](const auto& loaded, uint32_t position, uint32_t slot) EXACT_LAMBDA {
      const auto terms = apply(term, loaded, position);
      constexpr int kCount = sizeof(terms) / sizeof(float);
      EXACT_UNROLL
      for (int i = 0; i < kCount; ++i) plain.add(terms.of[i]);
      if constexpr (Keeps && kCount > 1) {
        EXACT_UNROLL
        for (int i = 0; i < kCount; i += 4) {
          Pack<float, 4> four;
          EXACT_UNROLL
          for (int j = 0; j < 4; ++j) four.set(j, terms.of[i + j]);
          if (slot < job_.kept_packs) shelf(slot, i) = four;
        }
      }
    });
    team_.merge(plain);
    const Estimate estimate = plain.estimate(length_, job_.depth, 24);
    const Quick<float> quick = round_quickly<float>(estimate, divisor);
    if (__builtin_expect(!team_.any_team(!quick.holds), 1)) return quick.value;
    return settle(job_, team_.block, term, estimate, divisor.count);
  }

  template <class Term>
  static EXACT_RARE float settle(const RowJob& job, Block block, Term term, Estimate estimate,
                                 int64_t count) {
    const Row row(job, block);
    float result = 0;
    if (!row.team_.any_team(!store_if_settled<float>(estimate, count, DType::float32, &result)))
      return result;
    LongSum<float> sum;
    row.walk<2, 1>([&](const auto& loaded, uint32_t position, uint32_t)
                       EXACT_LAMBDA { sum.add(row.apply(term, loaded, position).of[0]); },
                   0, row.length_, [](uint32_t i) EXACT_LAMBDA { return i; });
    return round_total(row.team_, sum, count);
  }

  static EXACT_RARE float round_total(Team<Block> team, LongSum<float> sum, int64_t count) {
    team.merge(sum);
    return bit_cast<float>(uint32_t(sum.rounded(count, FloatFields::of(DType::float32))));
  }

  const RowJob& job_;
  Team<Block> team_;
  const T *x_, *gradient_;
  T* out_;
  Statistics* statistics_;
  uint32_t length_, head_, packs_;  // `head_` elements come before the first pack
};

template <class T, class Formula>
struct Rows {
  using Job = RowJob;
  static constexpr int kMostThreads = 1024, kLeastBlocks = 1;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    Row<T, Formula, Block> row(job, block);
    Formula::run(row);
  }
};

template <class T, class Formula, class Launch>
void schedule_rows(const LinePlan& plan, const Launch& launch) {
  RowJob job(plan);
  job.packed = true;
  for (const Role role : {kOut, kX, kSecond, kWeight, kBias}) {
    job.packed &= !plan.data[role] || (plan.along.strides[role][0] == 1 &&
                                       (role < kWeight || uintptr_t(plan.data[role]) % 16 == 0));
  }
  job.has_wide_weights = plan.weights == DType::float32;
  job.eps = float(plan.number);
  job.divisor = Divisor::of(job.length);

  const bool across = plan.is_across_memory();
  const int most_bits =
      std::min<int>(Launch::kMostBlockBits, tuned("ROW_BITS", 9) + (job.lines < 128));
  int bits = ceil_log2(ceil_div(job.length, tuned("ROW_TERMS", 32)));
  if (job.lines < 128) bits += 2;
  int beside = 0;
  if (across) {
    bits = std::min(bits, ceil_log2(tuned("FULL", 1 << 17) / job.lines));
    beside =
        std::min(ceil_log2(plan.across.sizes[0]), ceil_log2(tuned("ROW_BESIDE", 32) / sizeof(T)));
  }
  bits = std::min(bits, most_bits - beside);
  job.team = TeamShape::of(std::max<int>(bits + beside, tuned("ROW_BLOCK", 7)), bits, across);
  job.depth = (job.length >> bits) + 32;

  constexpr int kLength = kLengthOfPack<T>;
  const int64_t bytes_for_pack = job.team.threads * kLength * sizeof(float);
  const int64_t room = (tuned("SHARED", 48 << 10) - job.team.exchange_bytes()) / bytes_for_pack;
  job.kept_packs = Formula::kKeepsTerms && job.packed
                       ? std::min(room, ceil_div(job.length / kLength, 1 << bits))
                       : 0;
  launch(Rows<T, Formula>{}, job, ceil_div(job.lines, job.team.teams()), job.team.threads,
         job.team.exchange_bytes() + job.kept_packs * bytes_for_pack);
}

template <class Launch>
void schedule_rows(const LinePlan& plan, const Launch& launch) {
  visit_short_float(plan.dtype, [&](auto stored) {
    rows::visit_formula(plan.op, [&](auto formula) {
      schedule_rows<decltype(stored), decltype(formula)>(plan, launch);
    });
  });
}

}  // namespace exact::gpu
