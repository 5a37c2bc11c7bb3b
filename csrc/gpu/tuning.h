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
// The variant of the kernel that moves single elements needs more loads in flight.
inline constexpr int kSinglesPerThread = 4;

// For flat_thread.h. With 16 elements a thread, most ops are 5 to 10% slower on tensors that fit in
// L2; with four packs of int64, Arc spills registers. exp and the other functions use so many
// registers that only half the threads fit, so each takes twice the elements, which is up to 20%
// faster. Capping their registers instead is up to twice as slow.
template <class Op, int PackLength>
inline constexpr int kFlatPacksPerThread = (PackLength >= 8 ? 1 : 2) * (Op::kNeedsFloat64 ? 2 : 1);

// A row that starts and ends inside a pack wastes up to two packs. For a row of fewer packs than
// this, single elements are faster.
inline constexpr int kMinRaggedPacks = 8;

// A row this long runs as whole packs, and the few elements left over get a launch of their own.
inline constexpr int64_t kMinRowWithOwnTail = 1 << 23;

// Whether an op on T reads an input of another type in packs. Ops on narrower types seldom get such
// an input, and read it element by element.
template <class T>
inline constexpr bool kConvertsPacks = sizeof(T) >= 4;

// With a transposed operand, threads are laid out in tiles of 2^x packs by 2^y rows. This is
// within 2% of the best shape for float32 and for bfloat16; tiles of tiles gain nothing.
inline constexpr int kTileColumnsLog2 = 2;
inline constexpr int kTileRowsLog2 = 6;

// Packs for each thread of quantize. They share the index arithmetic and any per-column scales.
// With four, bfloat16 to int8 reaches 0.91 to 0.99.
inline constexpr int kQuantizeParts = 4;
// quantize cannot use ragged packs for a single row, so a second launch for the tail pays off for
// shorter rows.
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
