// From a block's estimates to its results: those that round are stored, and the rest repaired.
#pragma once

#include "job.h"

namespace exact::gpu {

// The first `count` elements go to neighbours in a row.
template <class T, int Count>
EXACT_INLINE void store_run(const Pack<T, Count>& pack, int count, const Matrix& out, int alignment,
                            int row, int column) {
  T* to = reinterpret_cast<T*>(out.at(row, column));
  if (count == Count && alignment >= int(alignof(Pack<T, Count>))) {
    *reinterpret_cast<Pack<T, Count>*>(to) = pack;
  } else {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i < count) to[i * out.step_stride] = pack.get(i);
    }
  }
}

EXACT_RARE bool is_near_enough(const ProductHints& hints, Bounded sum, const char* result) {
  return hints.settles(sum, result);
}

// Stores neighbours in a row, and returns a bit for each that stays open. Of a part, that is a
// guess, as its estimates are stored unrounded.
template <int Count>
EXACT_INLINE uint32_t store_results(const Work& work, int out_alignment, int row, int column,
                                    Bounded (&sums)[Count], const ProductHints* hints = nullptr) {
  const Product& product = work.product;
  if (row >= product.rows || column >= product.columns) return 0;
  const int count = int(lesser(Count, product.columns - column));
  if (product.bias.data && !work.partials) {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i)
      sums[i] = sums[i].plus(product.bias.read(row, column + (i < count ? i : 0)));
  }
  if (work.partials || product.is_unrounded()) {
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) {
      Bounded* to = work.partials ? work.partials + row * work.pitch + column + i
                                  : reinterpret_cast<Bounded*>(product.out.at(row, column + i));
      if (i < count) *to = sums[i];
    }
    if (product.is_unrounded()) return 0;
  }
  uint32_t open = 0;
  visit_short_float(product.out.dtype, [&](auto stored) EXACT_LAMBDA {
    using T = decltype(stored);
    float values[Count];
    EXACT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Quick<float> quick = sums[i].template rounded<T>(product.hiding.any());
      values[i] = quick.value, open |= uint32_t(!quick.holds) << i;
    }
    if (!work.partials)
      store_run(narrow_pack<T>(values), count, product.out, out_alignment, row, column);
  });
  open &= (1u << count) - 1;
  if (open == 0 || !hints || hints->ending == DType::float32) return open;
  EXACT_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (open >> i & 1 && is_near_enough(*hints, sums[i], product.out.at(row, 0))) open ^= 1 << i;
  }
  return open;
}

// In a tile of up to 256 rows and columns.
struct Position {
  uint8_t row, column;
};

constexpr uint32_t repair_bytes(int threads, int results) {
  return threads * kExchangeWords * 4 + results * sizeof(Position);
}

// The results that a block has left open. It overwrites `repair_bytes` of shared memory.
template <class Block>
class OpenResults {
 public:
  // `own` has a bit for each of this thread's.
  EXACT_INLINE OpenResults(Block block, uint64_t own) : block_(block), own_(own) {
    const Team<Block> all(block, {block.threads(), 0, block_bits(block)});
    if (!all.any(own != 0)) return;
    for (; own != 0; own &= own - 1) ++all_.count;
    all.scan(all_, before_);
  }

  EXACT_INLINE int64_t count() const { return all_.count; }

  // locate(bit) gives the Position of one of this thread's.
  template <class Locate>
  EXACT_INLINE void repair(const ProductJob& job, uint32_t index, Locate locate) const {
    if (all_.count == 0) return;
    Position* next = list(block_) + before_.count;
    for (uint64_t own = own_; own != 0; own &= own - 1)
      *next++ = locate(63 - leading_zeros(own & (0 - own)));
    block_.sync();
    repair_listed(job, index, block_, all_.count);
  }

 private:
  struct Counter {
    uint32_t count = 0;

    EXACT_INLINE void merge(Counter other) { count += other.count; }
  };

  static EXACT_INLINE uint32_t block_bits(Block block) {
    return 63 - leading_zeros(block.threads());
  }

  static EXACT_INLINE Position* list(Block block) {
    return reinterpret_cast<Position*>(block.shared() + block.threads() * kExchangeWords);
  }

  // Calls sum.add(term) for this member's terms. Many loads are in flight, as each is a miss.
  template <int Loads, class Sum>
  static EXACT_INLINE void add_terms(const Work& work, Position at, const Team<Block>& team,
                                     Sum& sum) {
    const Product& product = work.product;
    const int64_t terms = product.terms;
    const int step = team.size();
    EXACT_KEEP_LOOP
    for (int64_t first = team.member(); first < terms; first += Loads * step) {
      const int left = int(lesser(terms - first, Loads * step));
      const auto read = [&](const Matrix& matrix, int line, uint32_t* to) EXACT_LAMBDA {
        const auto read_as = [&](const auto* from) EXACT_LAMBDA {
          const int64_t stride = step * matrix.step_stride;
          EXACT_UNROLL
          for (int i = 0; i < Loads; ++i, from += stride) to[i] = i * step < left ? *from : 0;
        };
        const void* from = matrix.at(line, first);
        matrix.element_bytes == 4 ? read_as(static_cast<const uint32_t*>(from))
                                  : read_as(static_cast<const uint16_t*>(from));
      };
      uint32_t a[Loads], b[Loads];
      if (work.gather.lines) {
        EXACT_UNROLL
        for (int i = 0; i < Loads; ++i) {
          const int64_t offset = work.gather.offset(at.row, lesser(first + i * step, terms - 1));
          a[i] = i * step >= left ? 0
                 : product.a.element_bytes == 4
                     ? reinterpret_cast<uint32_t*>(product.a.data)[offset]
                     : reinterpret_cast<uint16_t*>(product.a.data)[offset];
        }
      } else {
        read(product.a, at.row, a);
      }
      read(product.b, at.column, b);
      EXACT_UNROLL
      for (int i = 0; i < Loads; ++i)
        sum.add(product.hiding.term(product.a.widened(a[i]), product.b.widened(b[i])));
    }
    if (team.member() == 0 && product.bias.data && !work.partials)
      sum.add(product.bias.read(at.row, at.column));
  }

  // The fewer results there are, the more threads share each. A part only gets a finer estimate.
  static EXACT_RARE void repair_listed(const ProductJob& job, uint32_t index, Block block,
                                       uint32_t count) {
    const Work work = job.work(index);
    const Product& product = work.product;
    uint32_t bits = block_bits(block);
    while (bits > 3 && (count << bits > block.threads() || 16 << bits > product.terms)) --bits;
    const Team<Block> team(block, {block.threads(), 0, bits});
    EXACT_KEEP_LOOP
    for (uint32_t first = 0; first < count; first += block.threads() >> bits) {
      const uint32_t own = first + team.number(0);
      const Position at = list(block)[own < count ? own : first];
      Estimate estimate;
      if (own < count) add_terms<16>(work, at, team, estimate);
      team.merge(estimate);
      bool is_open = own < count && team.member() == 0;
      if (work.partials) {
        if (is_open) work.partials[at.row * work.pitch + at.column] = Bounded::of(estimate);
        continue;
      }
      char* to = product.out.at(at.row, at.column);
      if (is_open) is_open = !store_if_settled<float>(estimate, 1, product.out.dtype, to);
      if (!team.any(is_open)) continue;
      ExactProductSum sum;
      add_terms<4>(work, at, team, sum);
      team.merge(sum);
      if (is_open) store_exact(sum, 1, product.out.dtype, to);
    }
  }

  Block block_;
  uint64_t own_;
  Counter all_, before_;
};

}  // namespace exact::gpu
