// One block's part in fast attention for decoding. A warp takes 16 keys at a time, and lane 4 g + c
// has its place in tensor cores' operands.
#pragma once

#include "../../gpu/fast_attention/sheets.h"
#include "../block.cuh"
#include "../fast/mma.cuh"

namespace exact::cuda {

using fast::Tops;
using gpu::RowGroupJob, gpu::Sheet;

struct FastPart {
  static constexpr int kWarps = 4, kRows = 8, kKeysOfWarp = 16, kKeysAtOnce = kWarps * kKeysOfWarp;

  // Its weighted sums follow, by row.
  struct Record {
    Tops guessed[kRows];
    float heights[kRows];  // as weighing has found them, from the top of all parts
    int64_t totals[kRows];

    __device__ int64_t* sums() { return reinterpret_cast<int64_t*>(this + 1); }
  };

  struct Memory {
    alignas(8) char exchanged[kWarps][kRows][24];
    int64_t sums[kWarps][kRows][2 * Sheet::kSide + 1];
  };

  const RowGroupJob& job;
  const Attention& call;
  Memory& memory;
  const gpu::RowGroup group;
  const Range keys;

  __device__ __forceinline__ FastPart(const RowGroupJob& job, Block block)
      : job(job),
        call(job.call),
        memory(*reinterpret_cast<Memory*>(block.shared())),
        group(job.group(block.index())),
        keys(job.keys_of_part(group, block.index())) {}

  static __device__ int warp() { return threadIdx.x / 32; }
  static __device__ int g() { return threadIdx.x % 32 / 4; }
  static __device__ int c() { return threadIdx.x % 4; }

  __device__ Record& record(int part) const { return job.record<Record>(blockIdx.x, part); }
  __device__ Record& own_record() const { return record(blockIdx.x % job.parts); }
  __device__ float* scores_of(int row) const { return job.scores_of(blockIdx.x, row); }
  __device__ int first_key() const { return keys.first + kKeysOfWarp * warp(); }
  __device__ Tokens lines_of(const Heads& all) const {
    return call.keys_of(all, group.sequence, group.first_head);
  }

  // Among the lanes with the same c.
  template <class Value>
  static __device__ __forceinline__ void merge_across_quads(Value& value) {
    gpu::merge_among<2, 5>(Block{}, value);
  }

  // Each warp's lanes give a value for each row between them. Returns the merge of those for row g.
  template <class Value>
  __device__ __forceinline__ Value across_warps(const Value* given, int row, int rows) const {
    static_assert(sizeof(Value) <= sizeof(memory.exchanged[0][0]));
    const auto at = [&](int own_warp, int own_row) -> Value& {
      return *reinterpret_cast<Value*>(memory.exchanged[own_warp][own_row]);
    };
    for (int i = 0; i < rows; ++i) at(warp(), row + i) = given[i];
    __syncthreads();
    Value all = at(c(), g());
    __syncthreads();
    gpu::merge_in_quads(Block{}, all);
    return all;
  }
};

// The addresses of a warp's keys, or values, step by step. Later ones are on their way to the cache.
template <int Sheets>
class LineStream {
 public:
  __device__ __forceinline__ LineStream(const FastPart& part, const Heads& heads)
      : lines_(part.lines_of(heads)),
        bytes_(2 * heads.size),
        key_(part.first_key() + threadIdx.x % 16),
        first_(part.group.keys.first),
        last_(part.keys.end() - 1) {
    if (part.keys.count != 0) current_ = fetch(), next_ = fetch();
  }

  // Of this step's 16. One that does not exist has a neighbour's.
  __device__ __forceinline__ const char* operator[](int key) const {
    const char* line = reinterpret_cast<const char*>(__shfl_sync(Block::kAllLanes, current_, key));
    __builtin_assume(line != nullptr);
    __builtin_assume(__isGlobal(line));
    return line;
  }

  __device__ __forceinline__ void advance() { current_ = next_, next_ = fetch(); }

 private:
  __device__ __forceinline__ uint64_t fetch() {
    const char* line = lines_[min(max(key_, first_), last_)];
#pragma unroll
    for (int i = 0; i < (Sheets + 1) / 2; ++i) {
      const int offset = 256 * i + threadIdx.x % 32 / 16 * 128;
      if (offset < bytes_ && key_ <= last_) asm volatile("prefetch.global.L2 [%0];" ::"l"(line + offset));
    }
    key_ += FastPart::kKeysAtOnce;
    return reinterpret_cast<uint64_t>(line);
  }

  const Tokens lines_;
  const int bytes_;
  int key_;
  const int first_, last_;
  uint64_t current_ = 0, next_ = 0;
};

}  // namespace exact::cuda
