// The interface between the walks over tensors, compiled once, and the inner loops, compiled for
// each instruction set.
#pragma once

#include <utility>

#include "../layout/adam_update.h"
#include "../layout/plan.h"
#include "tuning.h"

namespace exact::cpu {

struct Source {
  enum Kind {
    stored,   // rows of the op's operand type
    widened,  // rows of its compute type
    scalar,   // one value of its compute type for each row
  };
  Kind kind;
  const char* data;
  int64_t row_bytes;
};

// Rows of adjacent elements; `columns` is a multiple of kChunk.
struct Block {
  int64_t columns, rows;
  Source inputs[kMaxInputs];
  char* out;
  int64_t out_row_bytes;
  bool streaming;
};

// Two dimensions of an operand; strides count elements.
struct Patch {
  char* data;
  int64_t columns, rows;
  int64_t column_stride, row_stride;
};

struct Kernel {
  DType operand, compute;
  void (*run)(const Block&);
  // Makes this thread's streamed blocks visible to the others.
  void (*finish_streaming)();
  // For each input, converts a patch to the compute type, into a dense buffer.
  void (*gather[kMaxInputs])(const Patch&, void* buffer);
  // Casts a dense buffer of results into a patch of `out`.
  void (*scatter)(const void* buffer, const Patch&);
  // Whether dense values of the compute type hold a zero.
  bool (*has_zero)(const void* values, int64_t count);
};

// Steps `count` adjacent elements of each operand, which start at `data`.
using AdamKernel = void(const AdamUpdate& update, char* const* data, int64_t count);

namespace baseline {
Kernel find_kernel(const Plan& plan);
AdamKernel run_adam;
}  // namespace baseline
namespace avx2 {
Kernel find_kernel(const Plan& plan);
AdamKernel run_adam;
}  // namespace avx2
namespace avx512 {
Kernel find_kernel(const Plan& plan);
AdamKernel run_adam;
}  // namespace avx512

}  // namespace exact::cpu
