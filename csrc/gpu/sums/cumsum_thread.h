// The kernel of cumsum.
//
// In each round, each thread of a team takes a chunk of adjacent terms, and a scan gives it the sum
// of all terms before them. Its prefix sums are then plain float64 additions, with an error bound.
// If the bound leaves the rounding of one undecided, the chunk is redone with an Estimate, which is
// more precise; if that fails too, the line is redone exactly. A long line is cut into parts, which
// start from sums that sum_thread.h computes.
#pragma once

#include "sum_thread.h"

namespace exact::gpu {

// An exclusive scan of the parts' sums, with one team for each line.
template <class F, bool Exact>
struct Starts {
  using Job = SumJob;
  static constexpr int kMostThreads = 1 << kLargestBlockBits, kLeastBlocks = 1;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Team team(block, job.team);
    const int64_t line = team.number(block.index());
    const bool wanted = line < job.lines && (!Exact || job.open[line]);
    if (!team.any(wanted)) return;
    using Sum = std::conditional_t<Exact, LongSum<F>, Estimate>;
    Sum *parts = job.parts_of<Sum>(wanted ? line : 0), own, before;
    const uint32_t each = (job.parts + team.size() - 1) >> team.bits, begin = each * team.member();
    const uint32_t end = !wanted ? 0 : begin + each < job.parts ? begin + each : job.parts;
    EXACT_KEEP_LOOP
    for (uint32_t part = begin; part < end; ++part) own.merge(parts[part]);
    team.scan(own, before);
    EXACT_KEEP_LOOP
    for (uint32_t part = begin; part < end; ++part) {
      own = parts[part];
      parts[part] = before;
      before.merge(own);
    }
  }
};

template <class T>
struct PrefixSums {
  using Job = SumJob;
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = sizeof(T) == 8 ? 1 : 3;
  static constexpr int kLength = kLengthOfPack<T>, kChunk = 16, kPacks = kChunk / kLength;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Team team(block, job.team);
    const Piece piece(job, team, 1);
    const bool open = job.exact ? piece.is_open(job) : !scan<Estimate>(job, team, piece);
    if (!job.exact && job.parts > 1) {
      if (open) job.open[piece.line] = true;
    } else if (team.any(open)) {
      scan_exactly(job, team, piece);
    }
  }

 private:
  using F = Compute<T>;

  // Only the elements from `from` up to `to` belong to the team's piece.
  struct Chunk {
    const T* x;
    T* out;
    int64_t x_stride, out_stride;
    int from, to;
  };

  template <class Team>
  static EXACT_RARE void scan_exactly(const Job& job, Team team, Piece piece) {
    // The exact sums of the earlier parts exist only for an open line.
    if (job.parts > 1 && !piece.is_open(job)) piece.count = 0;
    scan<LongSum<F>>(job, team, piece);
  }

  // Returns whether all of this thread's results are known to be correctly rounded.
  template <class Sum, class Team>
  static EXACT_INLINE bool scan(const Job& job, const Team& team, const Piece& piece) {
    const Offsets start =
        job.along.locate<true>(piece.begin, job.across.locate(piece.active ? piece.line : 0));
    const T* x = job.at<T>(kX, start);
    T* out = job.at<T>(kOut, start);
    const int64_t x_stride = job.along.outermost_strides.of[kX];
    const int64_t out_stride = job.along.outermost_strides.of[kOut];
    const bool packed = job.packed && (uintptr_t(x) - uintptr_t(out)) % kPackBytes == 0;
    // Chunks start where packs do, so the first may start before the piece.
    const int early = packed ? uintptr_t(x) % kPackBytes / sizeof(T) : 0;

    Sum total;
    if (job.parts > 1 && piece.count != 0) total = job.parts_of<Sum>(piece.line)[piece.part];
    bool settled = true;
    EXACT_KEEP_LOOP
    for (int64_t done = -early; team.any_team(done < piece.count); done += kChunk * team.size()) {
      const int64_t first = done + kChunk * team.member(), left = piece.count - first;
      const Chunk chunk{x + first * x_stride,
                        out + first * out_stride,
                        x_stride,
                        out_stride,
                        first < 0 ? early : 0,
                        left < 0 ? 0 : left < kChunk ? int(left) : kChunk};
      Sum own, before = total;
      if constexpr (std::is_same_v<Sum, Estimate> && sizeof(T) < 8) {
        const bool whole = packed && chunk.from == 0 && chunk.to == kChunk;
        Pack<T, kLength> terms[kPacks];
        load(terms, chunk, whole);
        const Magnitudes magnitudes = add_chunk<kChunk, kPrecisionOf<T>>(
            own, [&](int i) EXACT_LAMBDA { return terms[i / kLength].widened(i % kLength); });
        team.scan(own, before);
        if (!store_quickly(terms, chunk, whole, {before, magnitudes, kChunk, kPrecisionOf<T>}))
          settled = settled && store_one_by_one(before, chunk);
      } else {
        EXACT_KEEP_LOOP
        for (int i = chunk.from; i < chunk.to; ++i) own.add(widen(chunk.x[i * x_stride]));
        team.scan(own, before);
        settled = settled && store_one_by_one(before, chunk);
      }
      total.merge(own);
    }
    return settled;
  }

  static EXACT_INLINE void load(Pack<T, kLength> (&terms)[kPacks], const Chunk& chunk, bool whole) {
    if (whole) {
      EXACT_UNROLL
      for (int p = 0; p < kPacks; ++p) terms[p] = load_aligned<kLength>(chunk.x + p * kLength);
      return;
    }
    T singles[kChunk] = {};
    EXACT_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      if (i >= chunk.from && i < chunk.to) singles[i] = chunk.x[i * chunk.x_stride];
    }
    EXACT_UNROLL
    for (int i = 0; i < kChunk; ++i) terms[i / kLength].set(i % kLength, singles[i]);
  }

  static EXACT_INLINE bool store_quickly(Pack<T, kLength> (&packs)[kPacks], const Chunk& chunk,
                                         bool whole, PrefixStart prefix) {
    bool holds = true;
    EXACT_UNROLL
    for (int p = 0; p < kPacks; ++p) {
      float lower[kLength], upper[kLength];
      EXACT_UNROLL
      for (int i = 0; i < kLength; ++i) {
        prefix.value += double(packs[p].widened(i));
        lower[i] = float_for<T>(prefix.value - prefix.error);
        upper[i] = float_for<T>(prefix.value + prefix.error);
      }
      packs[p] = narrow_pack<T>(lower);
      const auto others = narrow_pack<T>(upper);
      EXACT_UNROLL
      for (int i = 0; i < kPackBytes / 4; ++i) holds &= packs[p].words[i] == others.words[i];
    }
    if (whole) {
      EXACT_UNROLL
      for (int p = 0; p < kPacks; ++p) reinterpret_cast<Pack<T, kLength>*>(chunk.out)[p] = packs[p];
    } else {
      EXACT_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        if (i >= chunk.from && i < chunk.to)
          chunk.out[i * chunk.out_stride] = packs[i / kLength].get(i % kLength);
      }
    }
    return holds;
  }

  template <class Sum>
  static EXACT_RARE bool store_one_by_one(Sum sum, Chunk chunk) {
    EXACT_KEEP_LOOP
    for (int i = chunk.from; i < chunk.to; ++i) {
      sum.add(widen(chunk.x[i * chunk.x_stride]));
      T* out = chunk.out + i * chunk.out_stride;
      if constexpr (std::is_same_v<Sum, Estimate>) {
        if (!store_estimate<T>(sum, {1, 1, 0}, kDTypeOf<T>, out)) return false;
      } else {
        const FloatFields format = FloatFields::of(kDTypeOf<T>);
        format.store(sum.rounded(1, format), out);
      }
    }
    return true;
  }
};

}  // namespace exact::gpu
