// The interface between the walks over tensors, compiled once, and the inner loops, compiled for
// each instruction set.
#pragma once

#include <algorithm>
#include <utility>

#include "../layout/kernel_table.h"
#include "isa.h"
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
  const double* settings;
};

// Two dimensions of an operand; strides count elements.
struct Patch {
  char* data;
  int64_t columns, rows;
  int64_t column_stride, row_stride;
};

struct Kernel {
  void (*run)(const Block&);
  // For each input, the type that `run` reads in place, and the type that it takes from a buffer.
  DType operand[kMaxInputs], compute[kMaxInputs];
  bool divides_integers;
};

using FindKernel = Kernel(const Plan&);
inline KernelTable<FindKernel> kernel_tables[kInstructionSets];

template <class Family, class Result>
void add_kernels(FindKernel* const (&for_each_isa)[kInstructionSets]) {
  for (int isa = 0; isa < kInstructionSets; ++isa)
    kernel_tables[isa].add<Family, Result>(for_each_isa[isa]);
}

struct Staging {
  // For each input, converts a patch to the compute type, into a dense buffer.
  void (*gather[kMaxInputs])(const Patch&, void* buffer);
  // Casts a dense buffer of results into a patch of `out`.
  void (*scatter)(const void* buffer, const Patch&);
  // Whether dense values of the second input's compute type hold a zero.
  bool (*has_zero)(const void* values, int64_t count);
  // Makes this thread's streamed blocks visible to the others.
  void (*finish_streaming)();
};

Staging find_staging(int isa, const Plan& plan, const Kernel& kernel);

}  // namespace exact::cpu
