// The kernels of sum and mean.
//
// A team estimates the sum of its line, with an error bound. If the bound leaves the rounding
// undecided, the line is called open, and the team at once sums it exactly. A line that is cut into
// parts for several blocks takes four launches instead: the parts' estimates, their total, the
// parts' exact sums, and their total. The last two return at once unless a line is open.
#pragma once

#include "terms.h"

namespace exact::gpu {

struct SumJob : LineJob {
  using LineJob::LineJob;

  bool exact = false;   // whether this launch skips the estimate
  bool packed = false;  // whether a line's elements are adjacent, and worth reading in packs
  DType result;
  Pack<uint64_t, 3> divisor;

  uint32_t parts = 1, blocks_for_part;
  int64_t part_length;
  // For each part of each line an Estimate and a LongSum, and for each line whether it is open.
  char *estimates = nullptr, *exact_sums = nullptr, *open = nullptr;

  EXACT_INLINE Divisor the_divisor() const { return {count(), bits(1), bits(2)}; }
  EXACT_INLINE int64_t count() const { return divisor.get(0); }

  template <class Sum>
  EXACT_INLINE Sum* parts_of(int64_t line) const {
    return reinterpret_cast<Sum*>(std::is_same_v<Sum, Estimate> ? estimates : exact_sums) +
           line * parts;
  }

  EXACT_INLINE char* out_of(int64_t line) const {
    return data[kOut] + across.locate(line).of[kOut] * result_bytes;
  }
  uint32_t result_bytes;

 private:
  EXACT_INLINE double bits(int i) const { return bit_cast<double>(divisor.get(i)); }
};

// The part of a line that one team adds up. A team past the last line gets no terms.
struct Piece {
  int64_t line, begin, count;
  uint32_t part;
  bool active;

  template <class Team>
  EXACT_INLINE Piece(const SumJob& job, const Team& team, int width) {
    part = job.parts == 1 ? 0 : team.block.index() / job.blocks_for_part;
    line = team.number(team.block.index() - part * job.blocks_for_part) * width;
    active = line < job.lines;
    begin = part * job.part_length;
    const int64_t left = active ? job.length - begin : 0;
    count = left < job.part_length ? left : job.part_length;
  }

  EXACT_INLINE bool is_open(const SumJob& job) const {
    return active && (!job.open || job.open[line]);
  }
};

// A thread works on `Width` adjacent lines. If `Estimates` is false, the kernel only sums exactly,
// and needs no float64.
template <template <class, int> class Terms, class T, int Width, bool Estimates = true>
struct Sums {
  using Job = SumJob;
  static constexpr int kMostThreads = 1 << kBlockBits, kLeastBlocks = Width == 1 ? 4 : 2;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Team team(block, job.team);
    Piece piece(job, team, Width);
    uint32_t open = 0;  // a bit for each line
    if (!Estimates || job.exact) {
      for (int w = 0; w < Width && piece.active; ++w)
        open |= uint32_t(!job.open || job.open[piece.line + w]) << w;
    } else if constexpr (Estimates) {
      open = estimate(job, team, piece);
    }
    if (__builtin_expect(!team.any(open != 0), 1)) return;
    EXACT_KEEP_LOOP
    for (int w = 0; w < Width; ++w, ++piece.line) {
      if (team.any(open >> w & 1)) sum_exactly(job, team, piece);
    }
  }

 private:
  template <class Team>
  static EXACT_INLINE uint32_t estimate(const Job& job, const Team& team, const Piece& piece) {
    Estimate sums[Width];
    const Offsets line = job.across.locate(piece.active ? piece.line : 0);
    if (job.along.inner_rank == 0) {
      add_piece<true>(sums, job, team, piece, line);
    } else {
      add_piece<false>(sums, job, team, piece, line);
    }
    uint32_t open = 0;
    EXACT_UNROLL
    for (int w = 0; w < Width; ++w) {
      team.merge(sums[w]);
      if (!piece.active || team.member() != 0) continue;
      if (job.parts == 1) {
        char* out = job.out_of(piece.line + w);
        open |= uint32_t(!store_estimate<T>(sums[w], job.the_divisor(), job.result, out)) << w;
      } else {
        job.parts_of<Estimate>(piece.line + w)[piece.part] = sums[w];
        if (piece.part == 0) job.open[piece.line + w] = false;
      }
    }
    return open;
  }

  template <bool Flat, class Team>
  static EXACT_INLINE void add_piece(Estimate (&sums)[Width], const Job& job, const Team& team,
                                     const Piece& piece, const Offsets& line) {
    int64_t head = 0, in_packs = 0;
    if constexpr (Width == 1 && std::is_same_v<Terms<T, 1>, StoredTerms<T, 1>>) {
      constexpr int kLength = kLengthOfPack<T>;
      if (job.packed) {
        if (Flat) head = elements_before_pack(job.at<T>(kX, line) + piece.begin);
        const int64_t packs = piece.count > head ? (piece.count - head) / kLength : 0;
        const Offsets first = Flat ? job.along.locate<true>(piece.begin + head, line) : line;
        add_terms<Flat ? 4 : 2>(sums, team, packs, [&](int64_t pack) EXACT_LAMBDA {
          const Offsets offsets = Flat ? first.plus({{0, kLength}}, pack)
                                       : job.along.locate(piece.begin + pack * kLength, line);
          return Terms<T, kLength>::load(job, offsets);
        });
        in_packs = packs * kLength;
      }
    }
    constexpr int kLoads = Flat ? Terms<T, Width>::kLoads : 4;
    add_terms<kLoads>(sums, team, piece.count - in_packs, [&](int64_t i) EXACT_LAMBDA {
      const int64_t position = piece.begin + i + (i < head ? 0 : in_packs);
      return Terms<T, Width>::load(job, job.along.locate<Flat>(position, line));
    });
  }

  template <class Team>
  static EXACT_RARE void sum_exactly(const Job& job, Team team, Piece piece) {
    const Offsets line = job.across.locate(piece.active ? piece.line : 0);
    auto sum = exact_sum_of(team, piece.count, [&](int64_t i) EXACT_LAMBDA {
      return Terms<T, 1>::load(job, job.along.locate(piece.begin + i, line));
    });
    if (!piece.active || team.member() != 0) return;
    if (job.parts == 1) return store_exact(sum, job.count(), job.result, job.out_of(piece.line));
    job.parts_of<decltype(sum)>(piece.line)[piece.part] = sum;
  }
};

// Adds up the parts' sums, with one team for each line. F is the terms' compute type.
template <class F, bool Exact>
struct Totals {
  using Job = SumJob;
  static constexpr int kMostThreads = 1 << kLargestBlockBits, kLeastBlocks = 1;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Team team(block, job.team);
    const int64_t line = team.number(block.index());
    const bool wanted = line < job.lines && (!Exact || !job.open || job.open[line]);
    if (!team.any(wanted)) return;
    using Sum = std::conditional_t<Exact, LongSum<F>, Estimate>;
    Sum total;
    EXACT_KEEP_LOOP
    for (uint32_t part = team.member(); wanted && part < job.parts; part += team.size())
      total.merge(job.parts_of<Sum>(line)[part]);
    team.merge(total);
    if (!wanted || team.member() != 0) return;
    if constexpr (Exact) {
      store_exact(total, job.count(), job.result, job.out_of(line));
    } else {
      job.open[line] = !store_if_settled<F>(total, job.count(), job.result, job.out_of(line));
    }
  }
};

}  // namespace exact::gpu
