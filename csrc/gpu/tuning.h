// Tuning constants of the kernels that CUDA and SYCL share. Figures are shares of an H100's copy
// bandwidth.
#pragma once

#include "../math/formats.h"

namespace exact::gpu {

// In a block, or work-group. 128 is as good, except with a transposed operand (6% slower).
inline constexpr int kThreads = 256;

// Each load and store of a pack moves this much, and a thread starts the loads of all its packs
// before it uses the first. With one pack, bfloat16 by a float32 scale falls to 0.88; four gain
// nothing.
inline constexpr int kPackBytes = 16;
inline constexpr int kPacksPerThread = 2;
// The kernel for any layout moves single elements, and so needs more of them in flight.
inline constexpr int kSinglesPerThread = 4;

// In the flat kernel. With 16 elements a thread, most ops are 5 to 10% slower on tensors that fit
// in L2; with four packs of int64, Arc spills. The functions' registers leave room for half the
// threads, so each takes twice the elements, which is up to 20% quicker. Capping the registers
// instead is up to twice as slow.
template <class Op, int PackLength>
inline constexpr int kFlatPacksPerThread = (PackLength >= 8 ? 1 : 2) * (Op::kNeedsFloat64 ? 2 : 1);

// Rows that do not start and end on a pack waste up to two; below this many, singles are quicker.
inline constexpr int kMinRaggedPacks = 8;

// A row this long runs as whole packs, and the few elements left over get a launch of their own.
inline constexpr int64_t kMinRowWithOwnTail = 1 << 23;

// Ops on narrower types seldom meet a tensor of another type, and leave it to the single elements.
template <class T>
inline constexpr bool kConvertsPacks = sizeof(T) >= 4;

// With a transposed operand, threads are laid out in tiles of 2^x packs by 2^y rows. This is
// within 2% of the best shape for float32 and for bfloat16; tiles of tiles gain nothing.
inline constexpr int kTileColumnsLog2 = 2;
inline constexpr int kTileRowsLog2 = 6;

// Packs for a thread of quantize, which share its indexing and any per-column scales. With four,
// bfloat16 to int8 reaches 0.91 to 0.99.
inline constexpr int kQuantizeParts = 4;
// A single row has no ragged packs in quantize, so a second launch pays sooner.
inline constexpr int64_t kMinQuantizeRowWithOwnTail = 1 << 18;

// Dimensions that the kernel itself loops over. A plan with more takes several launches.
inline constexpr int kMaxKernelRank = 10;

template <class Op>
inline constexpr int kPackLength = [] {
  const int operand = sizeof(typename Op::Operand), result = sizeof(typename Op::Result);
  const int length = kPackBytes / (operand > result ? operand : result);
  return length < 8 ? length : 8;  // longer packs of bytes only add code and registers
}();

}  // namespace exact::gpu
