// A job holds the arguments of one launch of a pointwise kernel.
//
// The work consists of rows of `columns` elements; a row's number encodes the indices of all outer
// dimensions. Rows are cut into packs, which are adjacent elements that move as one vector. The
// packs are numbered by their slots, and consecutive threads take consecutive slots.
#pragma once

#include "../math/dtype.h"
#include "tuning.h"

// A loop over the first `count` of the `most` dimensions in a job's arrays. SYCL unrolls it: one
// variable index into the job makes each of Arc's threads copy all of it to scratch memory.
#ifdef SYCL_LANGUAGE_VERSION
#define EXACT_FOR_DIMENSIONS(d, count, most)                                  \
  _Pragma("unroll") for (int d = 0; d < (most); ++d) if (d >= (count)) break; \
  else
#else
#define EXACT_FOR_DIMENSIONS(d, count, most) _Pragma("unroll 1") for (int d = 0; d < (count); ++d)
#endif

namespace exact::gpu {

// Division of a number below 2^31 by a constant, as a multiplication.
struct Divider {
  uint32_t divisor, multiplier, shift;

  static Divider by(uint32_t divisor) {
    uint32_t shift = 0;
    while ((uint64_t(1) << shift) < divisor) ++shift;
    return {divisor, uint32_t((((uint64_t(1) << shift) - divisor) << 32) / divisor + 1), shift};
  }

  EXACT_INLINE uint32_t quotient(uint32_t n) const {
    return (uint32_t(uint64_t(n) * multiplier >> 32) + n) >> shift;
  }
};

// How a thread reads an input. The host works it out, so that it is one uniform branch.
enum class Access : uint32_t {
  // A pack is different elements,
  aligned,    // adjacent, and aligned wherever the packs of `out` are
  unaligned,  // adjacent
  strided,
  converted,  // as `aligned`, and of a type no wider than the op's
  // or one value for all its elements,
  single,
  converted_single,  // of any other type
  immediate,         // passed by value, in the compute type
};

// One operand, or `out`: its address and strides, and how to read it.
struct Stream {
  union {
    char* data;
    uint64_t immediate;
  };
  DType dtype;
  Access access;
  uint32_t column_stride, outermost_stride;
  uint32_t middle_strides[kMaxKernelRank - 2];
};

template <int Arity>
struct Job {
  Stream streams[1 + Arity];  // `out`, then the inputs
  uint32_t columns, packs, rows, slots;
  // Slots fill a tile row by row, and then the next tile. A tile is one pack, and `tiled` false,
  // unless an operand is transposed.
  uint32_t tiled, tile_columns_log2, tile_rows_log2;
  Divider tiles_per_row;
  int middle_rank;
  Divider middle_sizes[kMaxKernelRank - 2];
};

template <int Arity>
struct FlatJob {
  char* out;
  union {
    char* data;
    uint64_t immediate;
  } inputs[Arity];
  Access access[Arity];  // aligned, unaligned or immediate
  uint32_t packs;
};

// The three variants of the general kernel. A thread takes kCount packs of kLength elements.
template <int Length, int Count, bool Ragged>
struct Packing {
  static constexpr int kLength = Length, kCount = Count;
  // Whether a row may start and end inside a pack. Packs are then still aligned in `out`.
  static constexpr bool kRagged = Ragged;
};

template <class Op>
using WholePacks = Packing<kPackLength<Op>, kPacksPerThread, false>;
template <class Op>
using RaggedPacks = Packing<kPackLength<Op>, kPacksPerThread, true>;
using Singles = Packing<1, kSinglesPerThread, false>;

}  // namespace exact::gpu
