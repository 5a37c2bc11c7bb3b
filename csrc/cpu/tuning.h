// The CPU back end's tuning constants.
#pragma once

#include <cstdint>

namespace exact::cpu {

inline constexpr int kCacheLine = 64;

// Elements between two tests of the quick path, in the general loop. With 32, float32 floor
// division in cache took 1.7 times as long on Zen 3.
inline constexpr int kChunk = 64;
// Of each operand, in a round of the loops for cheap ops. A longer round spills registers and sends
// its prefetches in bursts; a shorter one is mostly loop overhead.
inline constexpr int kBytesInRegisters = 128;

// Registers that the functions work on side by side.
inline constexpr int kInterleavedRegisters = 4;

// Elements in a tile whose operands are all read in place. Threads share out whole tiles.
inline constexpr int64_t kDirectTile = 16384;
// Elements in a tile with operands to convert or gather: small, so that the buffers stay in L1 and
// the operands' memory streams overlap.
inline constexpr int64_t kStagedTile = 1024;
// The side of a tile with a transposed operand.
inline constexpr int64_t kTransposedSide = 64;
inline constexpr int64_t kBufferElements = kTransposedSide * kTransposedSide;

// Shorter rows that are no whole number of chunks are laid end to end in a buffer.
inline constexpr int64_t kMinDirectRow = 256;
static_assert(kDirectTile / kMinDirectRow * kChunk <= kBufferElements, "the row tails must fit");

// The least work for one thread; torch's figure.
inline constexpr int64_t kGrain = 32768;

// An output from this size up would not stay in cache beside its inputs, so it is written around
// it. That spares reading each line before it is overwritten: a quarter of a binary op's memory
// traffic.
inline constexpr int64_t kStreamingBytes = 16 << 20;
// Only whole cache lines can be. A row this long is worth a step of its own to reach the first; one
// of half the length loses 10% by it.
inline constexpr int64_t kMinPeeledRowBytes = 16384;

// How far ahead of the loads to prefetch. Hardware stops at each page, and is 10-25% slower alone;
// twice this is 5% slower with three inputs.
inline constexpr int kPrefetchBytes = 1024;
// Each column of a transposed operand is on a page of its own, where hardware prefetches nothing.
inline constexpr int kPrefetchColumns = 8;

// Terms of one line that are added up at a time, and columns that are added side by side: both keep
// the buffers in L1.
inline constexpr int kRun = 1024;
// Rows between two updates of the columns' estimates. So few ordinary terms nearly always add
// exactly.
inline constexpr int kRowsInChunk = 128;
// Shorter lines are added side by side even if they lie along memory.
inline constexpr int kMinLineAlone = 48;
// Fewer columns are added one by one.
inline constexpr int kMinColumns = 8;
// Columns that are redone exactly side by side.
inline constexpr int kExactColumns = 128;
// Terms of a cumsum that share a starting value and an error bound.
inline constexpr int kPrefixChunk = 128;
// Lines of a cumsum or a row-wise op that take turns if they lie across memory, and short lines of
// a sum that are rounded together.
inline constexpr int kLinesInTurn = 32;
// The longest row whose converted operands and exponentials are kept between the steps.
inline constexpr int kKeptRow = 1 << 18;
// A row-wise op prefetches up to this much of the next row and of its output, and so much of each
// with every chunk that it works on. On Zen 5 that takes a third off layer_norm; twice as much with
// each chunk gained less.
inline constexpr int64_t kRowBytesAhead = 128 << 10, kBytesAheadInChunk = 128;

// Terms of a product between two updates of its totals. A panel of each factor then fits in L1, and
// the error bound leaves few results open.
inline constexpr int kPanelTerms = 128;
// The most results that a thread works on at once. The columns' panels stay in L2, and each is
// converted once for all the rows.
inline constexpr int kTileRows = 768, kTileColumns = 288;
// Up to this many rows go without panels, as the columns are used too few times to pay for them.
inline constexpr int kFewRows = 8;
// Elements of those rows that are held in L1 at a time, and columns that are read side by side.
inline constexpr int kHeldElements = 2048, kColumnsAcross = 2048;

}  // namespace exact::cpu
