// Index arithmetic: from a thread's slots (see job.h) to the offsets of its packs in each operand.
#pragma once

#include "job.h"

namespace exact::gpu {

// A slot past the end reads the last pack again, and writes nothing.
template <int Arity, class Packing>
struct Place {
  uint32_t offsets[1 + Arity];  // of the pack's first element, in each stream
  bool active;
  // Only for ragged packs. `column` is that of the first element, and wraps around if the pack
  // starts before the row.
  uint32_t column, columns;

  EXACT_INLINE bool has(int i) const { return column + i < columns; }
  EXACT_INLINE bool is_whole() const {
    return !Packing::kRagged || (has(0) && has(Packing::kLength - 1));
  }
};

EXACT_INLINE uint32_t at_most(uint32_t x, uint32_t limit) { return x < limit ? x : limit; }

// R is the type that `out` is packed in.
template <class R, int Arity, class Packing>
EXACT_INLINE void locate(const Job<Arity>& job, uint32_t first_slot,
                         Place<Arity, Packing> (&places)[Packing::kCount]) {
  constexpr int kLength = Packing::kLength, kCount = Packing::kCount;
  uint32_t rows[kCount], packs[kCount];
#pragma unroll
  for (int p = 0; p < kCount; ++p) {
    const uint32_t slot = first_slot + p * kThreads;
    if (job.tiled) {
      const uint32_t x = job.tile_columns_log2, y = job.tile_rows_log2;
      const uint32_t tile = slot >> (x + y), tile_row = job.tiles_per_row.quotient(tile);
      const uint32_t pack =
          (tile - tile_row * job.tiles_per_row.divisor) << x | (slot & ((1 << x) - 1));
      const uint32_t row = tile_row << y | (slot >> x & ((1 << y) - 1));
      places[p] = {{}, pack < job.packs && row < job.rows, 0, 0};
      packs[p] = at_most(pack, job.packs - 1);
      rows[p] = at_most(row, job.rows - 1);
    } else {
      const uint32_t clamped = at_most(slot, job.slots - 1);
      places[p] = {{}, slot == clamped, 0, 0};
      rows[p] = job.tiles_per_row.quotient(clamped);
      packs[p] = clamped - rows[p] * job.packs;
    }
  }
  EXACT_FOR_DIMENSIONS(d, job.middle_rank, kMaxKernelRank - 2) {
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      const uint32_t outer = job.middle_sizes[d].quotient(rows[p]);
      const uint32_t index = rows[p] - outer * job.middle_sizes[d].divisor;
      rows[p] = outer;
#pragma unroll
      for (int k = 0; k <= Arity; ++k)
        places[p].offsets[k] += index * job.streams[k].middle_strides[d];
    }
  }
#pragma unroll
  for (int p = 0; p < kCount; ++p) {
    auto& place = places[p];
#pragma unroll
    for (int k = 0; k <= Arity; ++k) place.offsets[k] += rows[p] * job.streams[k].outermost_stride;
    place.columns = job.columns;
    place.column = packs[p] * kLength;
    if constexpr (Packing::kRagged) {
      place.column -=
          (uint32_t(uintptr_t(job.streams[0].data) / sizeof(R)) + place.offsets[0]) % kLength;
    }
#pragma unroll
    for (int k = 0; k <= Arity; ++k)
      place.offsets[k] += place.column * job.streams[k].column_stride;
  }
}

}  // namespace exact::gpu
