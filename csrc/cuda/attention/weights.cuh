// The kernel that fills a block of weights, and in the backward pass one of the scores' gradients.
//
// A crew of warps has 32 queries. It writes their scores, turns those into exponentials, and in the
// backward pass goes on to the gradients. As a rule a crew is one block of threads, which runs all
// these phases while the cache has its scores. If long rows leave too few queries to fill the
// device, a crew is several blocks, and each phase is a launch. `Exponentials` then takes the
// second.
#pragma once

#include "../../gpu/products/stages.h"
#include "../../layout/attention/blocks.h"
#include "../../math/rows/attention.h"
#include "../../math/rows/shares.h"
#include "patch.cuh"

namespace exact::cuda {

enum Phase : uint32_t { kScores = 1, kExponentials = 2, kSlopes = 4 };

struct WeightsJob {
  Attention call;
  MeasuredHeads queries, keys, gradient, values;
  Heads result;
  ScoreBlock block;
  Strips strips;
  // A row is written in whole tiles, over its strip's range.
  float *weights, *slopes;
  TopAndTotal* statistics;
  bool has_statistics;  // from an earlier block that had all the keys

  uint32_t phases, blocks_of_crew, tops_of_query;
  Top* tops;  // by crew, query and the warp that found it
};

template <class T, bool IsBackward>
class Weights {
 public:
  using Job = WeightsJob;
  static constexpr int kWarps = 4, kMostThreads = 32 * kWarps, kLeastBlocks = 3;

  struct Memory {
    float totals[kPatchSide], along_result[kPatchSide];
  };
  static constexpr uint32_t kSharedBytes = sizeof(Memory);

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const Weights rows(job, block);
    if (job.phases & kScores) rows.write_scores();
    block.sync();
    if (job.phases & kExponentials) {
      // Few warps are resident, so each has many loads under way.
      for (int row = rows.warp(); row < rows.count_; row += kWarps) rows.exponentiate<8>(row, 5);
    }
    if constexpr (IsBackward) {
      if (!(job.phases & kSlopes)) return;
      block.sync();
      rows.describe_queries();
      block.sync();
      rows.write_slopes();
    }
  }

 private:
  template <bool>
  friend struct Exponentials;

  // The last queries go first, as they see the most keys.
  __device__ __forceinline__ Weights(const Job& job, Block block)
      : job_(job), call_(job.call), memory_(*reinterpret_cast<Memory*>(block.shared())) {
    const ScoreBlock& own = job.block;
    const uint32_t heads = own.sequences.count * own.heads.count, head = crew() % heads;
    const int row = ((own.queries.count - 1) / kPatchSide - crew() / heads) * kPatchSide;
    sequence_ = own.sequences.first + head / own.heads.count;
    head_ = own.heads.first + head % own.heads.count;
    first_ = own.queries.first + row, count_ = min(kPatchSide, own.queries.count - row);
    offset_ = (int64_t(head) * own.queries.count + row) * own.pitch;
    Range seen = own.keys.within({0, keys_seen_by(first_ + count_ - 1)});
    if (const Strips& strips = job.strips; strips.of_queries) {
      const int64_t mask = strips.visibility.mask_of(sequence_, head_);
      seen = seen.within(strips.of_queries[mask * strips.down + first_ / gpu::kTileSide]);
    }
    begin_ = seen.count ? seen.first - own.keys.first : 0, keys_ = begin_ + seen.count;
  }

  __device__ __forceinline__ int keys_seen_by(int query) const {
    return call_.is_causal ? min(query + 1, call_.keys.lines) : call_.keys.lines;
  }

  // `blocks_of_crew` is a power of two.
  __device__ __forceinline__ uint32_t crew() const { return blockIdx.x / job_.blocks_of_crew; }
  __device__ __forceinline__ int warps() const { return job_.blocks_of_crew * kWarps; }
  __device__ __forceinline__ int warp() const {
    return (blockIdx.x * kWarps + threadIdx.x / 32) & (warps() - 1);
  }
  __device__ __forceinline__ Top& top_of(int warp, int row) const {
    return job_.tops[(int64_t(crew()) * kPatchSide + row) * job_.tops_of_query + warp];
  }

  __device__ __forceinline__ int64_t place(int row, int column) const {
    return offset_ + row * job_.block.pitch + column;
  }
  __device__ __forceinline__ int64_t number_of(int row) const {
    return call_.row_of(sequence_, head_, first_ + row);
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
    const int row = threadIdx.x % 32 / 4 * 4;
    Top tops[4];
    for (int left = begin_ + warp() * kPatchSide; left < keys_; left += warps() * kPatchSide) {
      const int first_key = job_.block.keys.first + left, column = threadIdx.x % 4 * 8;
      Patch<T> patch(job_.queries, job_.keys, sequence_, head_, first_, first_key);
      const Matrix mask = call_.mask.of(sequence_, head_);
      const bool is_plain = !mask.data && first_key + kPatchSide <= keys_seen_by(first_);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (row + i >= count_) break;
        float (&scores)[8] = patch.values[i];
        if (is_plain) {
#pragma unroll
          for (float& score : scores) score = tops[i].score(score, call_.scale, 0);
        } else {
          const int query = first_ + row + i, seen = keys_seen_by(query);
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
    top_of(warp(), threadIdx.x % 32) = gpu::merge_in_quad(Block{}, tops);
  }

  // A bit for each of the keys from `column` on.
  template <int Count>
  __device__ __forceinline__ uint32_t dropped(int row, int column) const {
    // Written so that the compiler sees which pairs share a run of Philox.
    const int quad = (job_.block.keys.first + column) / 4;
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < Count; i += 2)
      bits |= call_.dropout.drops_of_pair(number_of(row), (quad + i / 4) << 2 | i % 4) << i;
    return bits;
  }

  // By a team of 2^bits threads, which is a warp or the block.
  template <int Ahead>
  __device__ __forceinline__ void exponentiate(int row, uint32_t bits) const {
    const gpu::Team<Block> team(Block{}, {kMostThreads, 0, bits});
    const auto sync = [&] { bits == Block::kWarpBits ? __syncwarp() : __syncthreads(); };
    const int member = team.member(), end = columns(), start = begin_ + 4 * member,
              step = 4 << bits;
    float* weights = job_.weights + place(row, 0);
    TopAndTotal& statistics = job_.statistics[number_of(row)];
    float next[Ahead][4];
#pragma unroll
    for (int i = 0; i < Ahead; ++i) {
      if (start + i * step < end) load(next[i], weights + start + i * step);
    }
    Top top = job_.has_statistics ? Top{statistics.top} : Top{};
#pragma unroll 1
    for (int k = member; k < job_.tops_of_query && !job_.has_statistics; k += team.size())
      top.merge(top_of(k, row));
    team.merge(top);

    Interval sum;
    for (int first = start; first < end; first += Ahead * step) {
#pragma unroll
      for (int i = 0; i < Ahead; ++i) {
        const int column = first + i * step;
        if (column >= end) break;
        float own[4] = {next[i][0], next[i][1], next[i][2], next[i][3]};
        if (column + Ahead * step < end) load(next[i], weights + column + Ahead * step);
#pragma unroll
        for (float& weight : own) sum.add_product(weight = top.weight(weight), 1);
        store(own, weights + column);
      }
    }
    sync();
    team.merge(sum);
    if (member == 0 && !job_.has_statistics)
      statistics = {top.value, total_of(sum, weights + begin_, keys_ - begin_)};

    if (end + member < round_up(keys_, gpu::kTileSide)) {
      weights[end + member] = -0.0f;
      if (IsBackward) job_.slopes[place(row, end + member)] = -0.0f;
    }
    if (IsBackward || !call_.dropout.is_on()) return;
    sync();
    for (int column = start; column < end; column += step) {
      const uint32_t drops = dropped<4>(row, column);
      float own[4];
      load(own, weights + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = drops >> i & 1 ? -0.0f : own[i];
      store(own, weights + column);
    }
  }

  // Fills `Memory`. Four threads share a query.
  __device__ __forceinline__ void describe_queries() const {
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
    if (threadIdx.x % 4 == 1)
      memory_.totals[threadIdx.x / 4] = job_.statistics[number_of(row)].total;
    if (threadIdx.x % 4 == 0)
      memory_.along_result[threadIdx.x / 4] =
          quick.holds ? quick.value : exact_dot(g, result, size);
  }

  // Also divides the weights by their total.
  __device__ __forceinline__ void write_slopes() const {
    const int row = threadIdx.x % 32 / 4 * 4;
    for (int left = begin_ + warp() * kPatchSide; left < keys_; left += warps() * kPatchSide) {
      const int column = left + threadIdx.x % 4 * 8;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(job_.weights +
                                                      place(min(row + i, count_ - 1), column)));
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
  int begin_, keys_;   // the columns that some query may see
  int64_t offset_;
};

// That phase alone needs few registers, so enough threads are resident to keep memory busy. A query
// has a warp or a block, by the number of blocks in its crew.
template <bool IsBackward>
struct Exponentials {
  using Job = WeightsJob;
  using Rows = Weights<float, IsBackward>;
  static constexpr int kMostThreads = Rows::kMostThreads, kLeastBlocks = 6;
  static constexpr uint32_t kSharedBytes = kMostThreads * sizeof(Interval);

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const Rows rows(job, block);
    const bool has_block = job.blocks_of_crew == kPatchSide;
    const int row = has_block ? blockIdx.x % kPatchSide : rows.warp();
    if (row < rows.count_) rows.template exponentiate<4>(row, has_block ? 7 : 5);
  }
};

}  // namespace exact::cuda
