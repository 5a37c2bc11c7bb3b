// The kernel that fills a block of weights, and in the backward pass one of the scores' gradients.
//
// Its blocks of threads have 32 queries each. They write the scores, turn those into exponentials
// while the cache still has them, and in the backward pass go on to the gradients.
#pragma once

#include "../../gpu/products/stages.h"
#include "../../math/random.h"
#include "../../math/rows/shares.h"
#include "patch.cuh"
#include "softmax.cuh"

namespace exact::cuda {

struct Range {
  int32_t first, count;

  EXACT_INLINE int32_t end() const { return first + count; }
};

// Some keys of some queries of some heads. The queries and the keys start at a whole tile.
struct ScoreBlock {
  Range sequences, heads, queries, keys;
  int64_t pitch;  // of a query's row

  int64_t size() const { return sequences.count * heads.count * (queries.count * pitch); }
};

struct WeightsJob {
  Attention call;
  MeasuredHeads queries, keys, gradient, values;
  Heads result;
  ScoreBlock block;
  // A row is written up to the end of the last tile in which the query sees a key.
  float *weights, *slopes;
  TopAndTotal* statistics;
  bool has_statistics;  // from an earlier block that had all the keys
};

template <class T, bool IsBackward>
class Weights {
 public:
  using Job = WeightsJob;
  static constexpr int kWarps = 4, kMostThreads = 32 * kWarps, kLeastBlocks = 3;

  struct Memory {
    Top tops[kWarps][kPatchSide];
    float totals[kPatchSide], along_result[kPatchSide];
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const Weights rows(job, block);
    rows.write_scores();
    block.sync();
    for (int row = block.thread() / 32; row < rows.count_; row += kWarps) rows.exponentiate(row);
    if constexpr (IsBackward) {
      rows.multiply_gradient_by_result();
      block.sync();
      rows.write_slopes();
    }
  }

 private:
  // The last queries go first, as they see the most keys.
  __device__ __forceinline__ Weights(const Job& job, Block block)
      : job_(job), call_(job.call), memory_(*reinterpret_cast<Memory*>(block.shared())) {
    const ScoreBlock& own = job.block;
    const uint32_t heads = own.sequences.count * own.heads.count, head = block.index() % heads;
    const int row = ((own.queries.count - 1) / kPatchSide - block.index() / heads) * kPatchSide;
    sequence_ = own.sequences.first + head / own.heads.count;
    head_ = own.heads.first + head % own.heads.count;
    first_ = own.queries.first + row, count_ = min(kPatchSide, own.queries.count - row);
    offset_ = (int64_t(head) * own.queries.count + row) * own.pitch;
    keys_ = min(call_.keys_seen_by(first_ + count_ - 1), own.keys.end()) - own.keys.first;
  }

  __device__ __forceinline__ int64_t place(int row, int column) const {
    return offset_ + row * job_.block.pitch + column;
  }
  __device__ __forceinline__ int64_t number_of(int row) const {
    return (int64_t(sequence_) * call_.heads + head_) * call_.queries.lines + first_ + row;
  }
  __device__ __forceinline__ int columns() const { return round_up(keys_, kPatchSide); }
  static __device__ __forceinline__ int round_up(int count, int unit) {
    return (count + unit - 1) & -unit;
  }

  template <int Count>
  static __device__ __forceinline__ void load(float (&to)[Count], const float* from) {
    const auto pack = gpu::load_aligned<Count>(from);
    memcpy(to, &pack, sizeof(to));
  }
  template <int Count>
  static __device__ __forceinline__ void store(const float (&from)[Count], float* to) {
    gpu::Pack<float, Count> pack;  // narrow_pack would turn kHiddenScore into the usual NaN
    memcpy(&pack, from, sizeof(pack));
    *reinterpret_cast<decltype(pack)*>(to) = pack;
  }

  __device__ __forceinline__ void write_scores() const {
    const int warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4 * 4;
    Top tops[4];
    for (int left = warp * kPatchSide; left < keys_; left += kWarps * kPatchSide) {
      const int first_key = job_.block.keys.first + left, column = threadIdx.x % 4 * 8;
      Patch<T> patch(job_.queries, job_.keys, sequence_, head_, first_, first_key);
      const Matrix mask = call_.mask.of(sequence_, head_);
      const bool is_plain = !mask.data && first_key + kPatchSide <= call_.keys_seen_by(first_);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (row + i >= count_) break;
        float (&scores)[8] = patch.values[i];
        if (is_plain) {
#pragma unroll
          for (float& score : scores) score = tops[i].score(score, call_.scale, 0);
        } else {
          const int query = first_ + row + i, seen = call_.keys_seen_by(query);
#pragma unroll
          for (int j = 0; j < 8; ++j) {
            const int key = first_key + column + j;
            const float added = key >= seen ? -INFINITY
                                : mask.data ? call_.added_to_score(mask, query, key)
                                            : 0;
            scores[j] = tops[i].score(scores[j], call_.scale, added);
          }
        }
        store(scores, job_.weights + place(row + i, left + column));
      }
    }
    memory_.tops[warp][threadIdx.x % 32] = gpu::merge_in_quad(Block{}, tops);
  }

  // A bit for each of the keys from `column` on.
  template <int Count>
  __device__ __forceinline__ uint32_t dropped(int row, int column) const {
    const uint64_t counter = (number_of(row) << 30) + (job_.block.keys.first + column) / 4;
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const int64_t index = (counter + i / 4) * 2 + i / 2 % 2;
      const uint32_t word = Philox<int64_t>::quick(index, call_.dropout.seed).value >> i % 2 * 32;
      bits |= uint32_t((word ^ 1u << 31) >= call_.dropout.kept) << i;
    }
    return bits;
  }

  // By one warp.
  __device__ __forceinline__ void exponentiate(int row) const {
    const int lane = threadIdx.x % 32, end = columns();
    float* weights = job_.weights + place(row, 0);
    TopAndTotal& statistics = job_.statistics[number_of(row)];
    Top top;
    for (const auto& of_warp : memory_.tops) top.merge(of_warp[row]);
    if (job_.has_statistics) top.value = statistics.top;

    Interval sum;
    float next[4];
    if (4 * lane < end) load(next, weights + 4 * lane);
    for (int column = 4 * lane; column < end; column += 4 * 32) {
      float own[4] = {next[0], next[1], next[2], next[3]};
      if (column + 4 * 32 < end) load(next, weights + column + 4 * 32);
#pragma unroll
      for (float& weight : own) sum.add_product(weight = top.weight(weight), 1);
      store(own, weights + column);
    }
    __syncwarp();
    gpu::Team<Block>(Block{}, {kMostThreads, 0, 5}).merge(sum);
    if (lane == 0) {
      if (!job_.has_statistics) statistics = {top.value, total_of(sum, weights, keys_)};
      memory_.totals[row] = statistics.total;
    }

    if (end + lane < round_up(keys_, gpu::kTileSide)) {
      weights[end + lane] = -0.0f;
      if (IsBackward) job_.slopes[place(row, end + lane)] = -0.0f;
    }
    if (IsBackward || !call_.dropout.is_on()) return;
    __syncwarp();
    for (int column = 4 * lane; column < end; column += 4 * 32) {
      const uint32_t bits = dropped<4>(row, column);
      float own[4];
      load(own, weights + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = bits >> i & 1 ? -0.0f : own[i];
      store(own, weights + column);
    }
  }

  // Four threads share a query.
  __device__ __forceinline__ void multiply_gradient_by_result() const {
    const int row = min(threadIdx.x / 4, count_ - 1), size = job_.result.size;
    const Matrix g = line_of(job_.gradient.heads.of(sequence_, head_), first_ + row);
    const Matrix result = line_of(job_.result.of(sequence_, head_), first_ + row);
    const auto read = [](const Matrix& line, int t) EXACT_LAMBDA {
      return widen(reinterpret_cast<const T*>(line.data)[t * line.step_stride]);
    };
    Interval sum;
#pragma unroll 8
    for (int t = threadIdx.x % 4; t < size; t += 4) sum.add_product(read(g, t), read(result, t));
    gpu::Team<Block>(Block{}, {kMostThreads, 0, 2}).merge(sum);
    const Quick<float> quick = sum.rounded();
    if (threadIdx.x % 4 == 0)
      memory_.along_result[threadIdx.x / 4] =
          quick.holds ? quick.value : exact_dot(g, result, size);
  }

  // Also divides the weights by their total.
  __device__ __forceinline__ void write_slopes() const {
    const int row = threadIdx.x % 32 / 4 * 4;
    for (int left = threadIdx.x / 32 * kPatchSide; left < keys_; left += kWarps * kPatchSide) {
      const int column = left + threadIdx.x % 4 * 8;
      Patch<T> patch(job_.gradient, job_.values, sequence_, head_, first_,
                     job_.block.keys.first + left);
      float weights[4][8];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        load(weights[i], job_.weights + place(min(row + i, count_ - 1), column));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (row + i >= count_) break;
        float (&slopes)[8] = patch.values[i];
        const uint32_t bits = call_.dropout.is_on() ? dropped<8>(row + i, column) : 0;
        divide(weights[i], memory_.totals[row + i]);
        drop(slopes, bits);
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const float slope = fmaf(slopes[j] - memory_.along_result[row + i], weights[i][j], 0);
          slopes[j] = is_absent(weights[i][j]) ? -0.0f : slope;
        }
        drop(weights[i], bits);
        store(slopes, job_.slopes + place(row + i, column));
        store(weights[i], job_.weights + place(row + i, column));
      }
    }
  }

  // -0 stays, whatever the total.
  static __device__ __forceinline__ void divide(float (&weights)[8], float total) {
    const Shares shares(total);
    bool has_tiny = false;
#pragma unroll
    for (float weight : weights) has_tiny |= bits_of(weight) - 1 < bits_of(Shares::kLeastPart) - 1;
    const auto each = [&](auto share_of) EXACT_LAMBDA {
#pragma unroll
      for (float& weight : weights) weight = is_absent(weight) ? weight : share_of(weight);
    };
    has_tiny ? each([&](float weight) EXACT_LAMBDA { return weight / total; })
             : each([&](float weight) EXACT_LAMBDA { return shares.of(weight); });
  }

  __device__ __forceinline__ void drop(float (&values)[8], uint32_t bits) const {
    if (!call_.dropout.is_on()) return;
#pragma unroll
    for (int j = 0; j < 8; ++j) values[j] = bits >> j & 1 ? -0.0f : values[j] / call_.dropout.share;
  }

  const Job& job_;
  const Attention& call_;
  Memory& memory_;
  uint32_t sequence_, head_;
  int first_, count_;  // of the queries
  int keys_;           // of the block's, those that the last query sees
  int64_t offset_;
};

}  // namespace exact::cuda
