// index_add. A run is the list of source rows that go to one row of the result. The kernels group
// the source rows into runs, and then add up each run.
//
// An exact sum does not depend on the order, so atomic counters can do the grouping without a sort.
#pragma once

#include "terms.h"

namespace exact::gpu {

struct Run {
  uint64_t start, length;  // in `order`
};

struct IndexJob : LineJob {
  using LineJob::LineJob;

  const char* index;
  int64_t index_stride;
  bool index_is_long;
  int64_t rows;
  uint64_t alpha;  // the bits of a double

  Run* runs;        // one for each row, and a last one whose length is the total placed so far
  uint64_t* ranks;  // of each source row within its run
  uint64_t* order;  // the source rows, run after run
  enum Step { clear, count, place, fill } step;

  // Consecutive threads take the packs of one row, or consecutive rows if those are adjacent in
  // memory.
  int64_t packs;
  LongDivider inner;
  bool rows_are_inner;

  EXACT_INLINE uint64_t row_of(int64_t i) const {
    const int64_t offset = i * index_stride;
    return index_is_long ? reinterpret_cast<const int64_t*>(index)[offset]
                         : reinterpret_cast<const int32_t*>(index)[offset];
  }
};

struct GroupRows {
  using Job = IndexJob;
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = 1;

  struct Count {
    uint64_t value;
    EXACT_INLINE void merge(Count other) { value += other.value; }
  };

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const int64_t i = int64_t(block.index()) * block.threads() + block.thread();
    if (job.step == Job::clear) {
      if (i <= job.rows) job.runs[i] = {};
    } else if (job.step == Job::place) {
      const Team team(block, job.team);
      Count own{i < job.rows ? job.runs[i].length : 0}, before{}, first{};
      team.scan(own, before);
      if (team.member() == 0) first.value = block.atomic_add(&job.runs[job.rows].length, own.value);
      team.merge(first);
      if (i < job.rows) job.runs[i].start = first.value + before.value;
    } else if (i < job.length) {
      const uint64_t row = job.row_of(i);
      if (row >= uint64_t(job.rows)) return block.fail();
      if (job.step == Job::count) job.ranks[i] = block.atomic_add(&job.runs[row].length, 1);
      if (job.step == Job::fill) job.order[job.runs[row].start + job.ranks[i]] = i;
    }
  }
};

// `Width` neighbouring columns of one row of the result.
template <class T, int Width>
struct RowPiece {
  using F = Compute<T>;

  const IndexJob& job;
  Offsets column, target;
  Run run;

  EXACT_INLINE RowPiece(const IndexJob& job, int64_t row, int64_t pack, Run run)
      : job(job),
        column(job.across.locate(pack * Width)),
        target(job.along.locate<true>(row, column)),
        run(run) {}

  template <int Length = Width>
  EXACT_INLINE StoredTerms<T, Length> load(int64_t i, int w = 0) const {
    const Offsets first = job.along.locate<true>(job.order[run.start + i], column);
    return StoredTerms<T, Length>::load(job, first.plus({{0, 1}}, w));
  }

  EXACT_INLINE Pack<T, Width> input() const {
    return load_aligned<Width>(job.at<T>(kSecond, target));
  }
  EXACT_INLINE T* out() const { return job.at<T>(kOut, target); }

  // Stores the result, and returns true, if the estimate of the run's sum decides its rounding.
  EXACT_INLINE bool finish(Estimate sum, F input, T* to) const {
    const double alpha = bit_cast<double>(job.alpha);
    if (alpha != 1) sum = sum.times(alpha);
    sum.add(input);
    return is_finite(alpha) && store_estimate<T>(sum, {1, 1, 0}, kDTypeOf<T>, to);
  }

  template <class Team>
  static EXACT_RARE void finish_exactly(RowPiece piece, Team team, int w, F input, bool stores) {
    auto sum = exact_sum_of(team, piece.run.length,
                            [&](int64_t i) EXACT_LAMBDA { return piece.load<1>(i, w); });
    const F alpha = F(bit_cast<double>(piece.job.alpha));
    if (stores) store_scaled(sum, alpha, input, kDTypeOf<T>, piece.out() + w);
  }
};

// One thread for each pack of the result: it copies the input, and adds the row's run if that is
// short.
template <class T, int Width>
struct ShortRuns {
  using Job = IndexJob;
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = sizeof(T) == 8 ? 1 : 4;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const uint64_t slot = uint64_t(block.index()) * block.threads() + block.thread();
    const int64_t outer = job.inner.quotient(slot), inner = slot - outer * job.inner.divisor;
    const int64_t row = job.rows_are_inner ? inner : outer;
    const int64_t pack = job.rows_are_inner ? outer : inner;
    if (row >= job.rows || pack >= job.packs) return;
    const RowPiece<T, Width> piece(job, row, pack, job.runs[row]);
    const Pack<T, Width> input = piece.input();
    if (piece.run.length > kShortRun) return;
    if (piece.run.length == 0) {
      *reinterpret_cast<Pack<T, Width>*>(piece.out()) = input;
      return;
    }
    if (piece.run.length == 1 && job.alpha == bits_of(1.0)) {
      const StoredTerms<T, Width> terms = piece.load(0);
      Compute<T> sums[Width];
      EXACT_UNROLL
      for (int w = 0; w < Width; ++w) sums[w] = sum_of_two(input.widened(w), terms[w]);
      *reinterpret_cast<Pack<T, Width>*>(piece.out()) = narrow_pack<T>(sums);
      return;
    }
    add_run(job, row, pack);
  }

 private:
  // Not inlined, so that its registers and spills do not slow the two cases above.
  static EXACT_RARE void add_run(const Job& job, int64_t row, int64_t pack) {
    const RowPiece<T, Width> piece(job, row, pack, job.runs[row]);
    const Pack<T, Width> input = piece.input();
    std::conditional_t<sizeof(T) == 8, Estimate, PlainSum> sums[Width];
    constexpr int kLoads = 2;
    each_round<kLoads>(
        Alone{}, piece.run.length, [&](int64_t i) EXACT_LAMBDA { return piece.load(i); },
        [&](const StoredTerms<T, Width>(&loaded)[kLoads]) EXACT_LAMBDA {
          EXACT_UNROLL
          for (int i = 0; i < kLoads * Width; ++i)
            sums[i % Width].add(loaded[i / Width][i % Width]);
        });
    if constexpr (sizeof(T) < 8) {
      if (job.alpha == bits_of(1.0) && store_quickly(sums, input, piece.out())) return;
    }
    EXACT_UNROLL
    for (int w = 0; w < Width; ++w) finish(piece, w, sums[w], input.widened(w));
  }

  static EXACT_INLINE bool store_quickly(const PlainSum (&sums)[Width], Pack<T, Width> input,
                                         T* out) {
    float results[Width];
    bool holds = true;
    EXACT_UNROLL
    for (int w = 0; w < Width; ++w) {
      PlainSum sum = sums[w];
      sum.add(input.widened(w));
      const auto quick = round_quickly<T>(estimate_of(sum), {1, 1, 0});
      results[w] = quick.value;
      holds &= quick.holds;
    }
    if (holds) *reinterpret_cast<Pack<T, Width>*>(out) = narrow_pack<T>(results);
    return holds;
  }

  static EXACT_INLINE Estimate estimate_of(Estimate sum) { return sum; }
  static EXACT_INLINE Estimate estimate_of(PlainSum sum) {
    return sum.estimate(kShortRun + 1, kShortRun + 1, kPrecisionOf<T>);
  }

  template <class Sum>
  static EXACT_INLINE void finish(const RowPiece<T, Width>& piece, int w, Sum sum,
                                  Compute<T> input) {
    if (!piece.finish(estimate_of(sum), input, piece.out() + w))
      piece.finish_exactly(piece, Alone{}, w, input, true);
  }
};

// Adds the long runs. There is one block for every kShortRun entries of `order` and every
// 2^kBlockBits packs of a row. A run that spans n such groups of entries gets n times the threads
// for each pack, as long as the loads still coalesce.
template <class T, int Width>
struct LongRuns {
  using Job = IndexJob;
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = 2;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const uint64_t window = job.inner.quotient(block.index());
    const int64_t first_pack = (block.index() - window * job.inner.divisor) << kBlockBits;
    if (window * kShortRun >= job.runs[job.rows].length) return;
    const int64_t row = job.row_of(job.order[window * kShortRun]);
    Run run = job.runs[row];
    if (run.length <= kShortRun) return;
    const uint32_t wanted_bits = 63 - leading_zeros(run.length / kShortRun);
    const uint32_t bits = wanted_bits < job.team.bits ? wanted_bits : job.team.bits;
    const uint64_t share = window - (run.start + kShortRun - 1) / kShortRun;
    if (share >> bits || first_pack + int64_t(share << (kBlockBits - bits)) >= job.packs) return;

    const Team team(block, {0, kBlockBits - bits, bits});
    const int64_t pack = first_pack + team.number(share);
    const bool active = pack < job.packs;
    if (!active) run.length = 0;
    const RowPiece<T, Width> piece(job, row, active ? pack : 0, run);
    const bool stores = active && team.member() == 0;
    Pack<T, Width> input{};
    if (stores) input = piece.input();
    Estimate sums[Width];
    add_terms<StoredTerms<T, Width>::kLoads>(sums, team, run.length,
                                             [&](int64_t i) EXACT_LAMBDA { return piece.load(i); });
    EXACT_UNROLL
    for (int w = 0; w < Width; ++w) {
      team.merge(sums[w]);
      const bool open = stores && !piece.finish(sums[w], input.widened(w), piece.out() + w);
      if (team.any(open)) piece.finish_exactly(piece, team, w, input.widened(w), open);
    }
  }
};

template <class T, class Launch>
void schedule_index_add(const LinePlan& plan, const Launch& launch) {
  IndexJob job(plan);
  job.index = plan.index.data;
  job.index_stride = plan.index.strides[0];
  job.index_is_long = plan.index.dtype == DType::int64;
  job.rows = plan.rows;
  job.alpha = bits_of(plan.number);
  job.runs = reinterpret_cast<Run*>(plan.scratch((job.rows + 1 + job.length) * sizeof(Run)));
  job.ranks = reinterpret_cast<uint64_t*>(job.runs + job.rows + 1);
  job.order = job.ranks + job.length;
  job.team = TeamShape::of(kBlockBits, kBlockBits, false);

  const auto run = [&](auto kernel, int64_t threads) {
    if (threads == 0) return;
    launch(kernel, job, ceil_div(threads, job.team.threads), job.team.threads,
           job.team.exchange_bytes());
  };
  for (int step = job.clear; step <= job.fill; ++step) {
    job.step = IndexJob::Step(step);
    run(GroupRows{}, step == job.count || step == job.fill ? job.length : job.rows + 1);
  }

  const auto is_packed = [&](int width) {
    return has_packs(plan, plan.across, kX, width) && has_packs(plan, plan.across, kOut, width) &&
           has_packs(plan, plan.across, kSecond, width);
  };
  constexpr int kWide = sizeof(T) == 8 ? 1 : kLengthOfPack<T>;
  constexpr int kNarrow = kColumnPackBytes / sizeof(T);
  const bool packed = is_packed(kWide);
  job.packs = job.lines / (packed ? kWide : 1);
  job.rows_are_inner = plan.along.strides[kOut][0] < plan.across.strides[kOut][0];
  job.inner = LongDivider::by(job.rows_are_inner ? job.rows : job.packs);
  packed ? run(ShortRuns<T, kWide>{}, job.rows * job.packs)
         : run(ShortRuns<T, 1>{}, job.rows * job.packs);

  if (job.length <= kShortRun || job.lines == 0) return;
  job.packs = job.lines / (packed ? kNarrow : 1);
  job.inner = LongDivider::by(ceil_div(job.packs, job.team.threads));
  job.team.bits = kBlockBits - std::min(ceil_log2(job.packs), 2);  // to read whole sectors
  const int64_t threads = ceil_div(job.length, kShortRun) * job.inner.divisor << kBlockBits;
  packed ? run(LongRuns<T, kNarrow>{}, threads) : run(LongRuns<T, 1>{}, threads);
}

template <class Launch>
void schedule_index_add(const LinePlan& plan, const Launch& launch) {
  visit_float(plan.dtype, [&](auto stored) { schedule_index_add<decltype(stored)>(plan, launch); });
}

}  // namespace exact::gpu
