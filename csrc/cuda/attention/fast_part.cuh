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
    Range keys;  // from the first that the mask shows to the last

    __device__ int64_t* sums() { return reinterpret_cast<int64_t*>(this + 1); }
  };

  struct Memory {
    alignas(8) char exchanged[kWarps][kRows][24];
    // Before it has these, it has the lines on their way, which go beyond it.
    alignas(16) int64_t sums[kWarps][kRows][2 * Sheet::kSide + 1];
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

// A warp's keys or values, on their way through shared memory `Depth` steps ahead. Eight lanes copy
// 128 adjacent bytes. Loading them as the tensor cores need them would take the cache four times as
// many requests.
template <int Sheets, int Depth>
class LineStream {
  // Neither two adjacent lines nor every fourth one meet in a bank.
  static constexpr int kPitch = 128 * Sheets + 64,
                       kStepBytes = FastPart::kKeysOfWarp * kPitch + 128;

 public:
  static constexpr int kBytes = FastPart::kWarps * Depth * kStepBytes;

  __device__ __forceinline__ LineStream(const FastPart& part, const Heads& heads, Range keys,
                                        int offset)
      : lines_(part.lines_of(heads)),
        size_(heads.size),
        first_(part.group.keys.first),
        end_(keys.end()),
        buffers_(__cvta_generic_to_shared(part.memory.sums) + offset +
                 FastPart::warp() * Depth * kStepBytes),
        key_(keys.first + FastPart::kKeysOfWarp * FastPart::warp()) {
    next_ = address();
#pragma unroll
    for (int i = 0; i < Depth; ++i) fetch();
  }

  // chunks[i][k] gets chunk `chunk + k * ChunkStep` of line `line + i * LineStep`. `Streams` take
  // turns. A key that does not exist has a neighbour's line.
  template <int LineStep, int ChunkStep, int Streams, int Lines, int Chunks>
  __device__ __forceinline__ void take(Sheet::Chunk (&chunks)[Lines][Chunks], int line, int chunk) {
    wait_for_copies<Streams * Depth - 1>();
    __syncwarp();
    const uint32_t first = place(line, chunk);
#pragma unroll
    for (int i = 0; i < Lines * Chunks; ++i) {
      uint32_t (&to)[4] = chunks[i / Chunks][i % Chunks].words;
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(first + offset(i / Chunks * LineStep, i % Chunks * ChunkStep))
                   : "memory");
    }
    __syncwarp();
    fetch();
  }

 private:
  static __device__ uint32_t offset(uint32_t line, uint32_t chunk) {
    return line * kPitch + line / 4 * 32 + chunk * 16;
  }
  __device__ uint32_t place(int line, int chunk) const {
    return buffers_ + turn_ * kStepBytes + offset(line, chunk);
  }

  __device__ __forceinline__ uint64_t address() const {
    const int key = min(max(key_ + int(threadIdx.x % 16), first_), end_ - 1);
    return key_ < end_ ? reinterpret_cast<uint64_t>(lines_[key]) : 0;
  }

  // A page's number is read a step before it is needed.
  __device__ __forceinline__ void fetch() {
    const int line = threadIdx.x % 32 / 8, chunk = threadIdx.x % 8;
    if (key_ < end_) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint64_t from = __shfl_sync(Block::kAllLanes, next_, line + 4 * i) + 16 * chunk;
#pragma unroll
        for (int k = 0; k < Sheets; ++k) {
          copy_chunk_if(8 * chunk + Sheet::kSide * k < size_,
                        place(line, chunk) + offset(4 * i, 8 * k),
                        reinterpret_cast<const char*>(from) + 128 * k);
        }
      }
    }
    end_group_of_copies();
    key_ += FastPart::kKeysAtOnce, turn_ = turn_ + 1 == Depth ? 0 : turn_ + 1;
    next_ = address();
  }

  const Tokens lines_;
  const int size_, first_, end_;
  const uint32_t buffers_;
  int key_;
  uint32_t turn_ = 0;
  uint64_t next_;
};

template <int Sheets>
using LoneStream = LineStream<Sheets, 3 - Sheets / 2>;

}  // namespace exact::cuda
