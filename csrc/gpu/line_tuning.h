// Tuning constants of the sums and the row-wise ops. Figures are from an H100.
#pragma once

#include <cstdint>

namespace exact::gpu {

inline constexpr int kBlockBits = 8, kLargestBlockBits = 10;

// About as many threads as the device runs at once. With under half of them, lines are cut into
// parts; four times as many parts make a whole sum 4% slower.
inline constexpr int64_t kThreadsOfDevice = 1 << 17;

// In a sum of adjacent elements, a thread takes at least this many packs, to amortise the merges
// between threads. With two, bfloat16 rows of 128 take twice as long.
inline constexpr int kLeastPacksOfThread = 8;
// A line gets more threads once each has this many terms. A scan costs more than a merge.
inline constexpr int kSumTermsOfThread = 256, kScanTermsOfThread = 512;
// Each part of a cumsum goes to one warp, whose scans need no barrier. All parts run at once.
inline constexpr int kScanPartBits = 5;
inline constexpr int64_t kThreadsOfScanParts = 3 << 15;

// A sum of columns reads this much of each row with one load, and with one block. With 128 bytes
// for a block, it is 15% slower.
inline constexpr int kColumnPackBytes = 8, kColumnBlockBytes = 512;

// A thread holds this many packs of each operand of a row, which fills its 64 registers.
inline constexpr int kHeldPacks = 4;
// From this team size on, too few blocks share a multiprocessor to hide each other's loads.
inline constexpr int kPrefetchingTeamBits = 9;
inline constexpr int kStreamedTermsOfThread = 32;
// Blocks of 256 threads are 1% slower on short rows.
inline constexpr int kLeastRowBlockBits = 6;
// With fewer rows, latency counts for more than throughput.
inline constexpr int kFewRows = 128;

// In index_add, a single thread adds up to this many source rows that have the same index.
inline constexpr int kShortRun = 64;

}  // namespace exact::gpu
