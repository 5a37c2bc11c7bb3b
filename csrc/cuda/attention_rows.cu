// Attention for decoding: a block has one query, and keeps its weights in shared memory.
#include "../gpu/products/piece.h"
#include "attention.h"
#include "attention/dot.cuh"
#include "attention/softmax.cuh"

namespace exact::cuda {
namespace {

using namespace gpu;

struct RowJob {
  Attention call;
  Heads out;
};

template <class T>
class AttendRow {
 public:
  using Job = RowJob;
  static constexpr int kThreadBits = 9, kMostThreads = 1 << kThreadBits, kLeastBlocks = 1;

  // In the weighted sum of values, a warp takes two keys at a time, and a thread 4 of 64 columns.
  static constexpr int kColumns = 64, kWarps = kMostThreads / 32;
  struct Memory {
    Interval sums[kWarps][kColumns];  // also where threads exchange words
    float weights[kMostKeysOfRow];
  };
  static_assert(sizeof(Memory::sums) >= kMostThreads * kExchangeWords * 4);

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const AttendRow row(job, block);
    row.weigh_values(row.weigh_keys(row.score_keys()));
  }

 private:
  __device__ __forceinline__ AttendRow(const Job& job, Block block)
      : job_(job),
        call_(job.call),
        block_(block),
        memory_(*reinterpret_cast<Memory*>(block.shared())),
        query_(block.index() % call_.queries.lines),
        head_(block.index() / call_.queries.lines % call_.heads),
        sequence_(block.index() / call_.queries.lines / call_.heads),
        keys_(call_.keys_seen_by(query_)) {}

  __device__ __forceinline__ Team<Block> team(uint32_t bits) const {
    return {block_, {kMostThreads, 0, bits}};
  }

  // Four threads share a key, and have several keys under way.
  __device__ __forceinline__ Top score_keys() const {
    constexpr int kRun = kPackBytes / sizeof(T), kKeys = 4;
    using Terms = Piece<T, true, 1, kRun, 2>;
    const Matrix q = line_of(call_.queries.of(sequence_, head_), query_);
    const Matrix k = call_.keys.of(sequence_, head_), mask = call_.mask.of(sequence_, head_);
    const int c = block_.thread() % 4, size = call_.queries.size;
    Top top;
    for (int base = 0; base < keys_; base += kKeys * kMostThreads / 4) {
      const int first = base + block_.thread() / 4 * kKeys, key = first + c;
      const float added = key >= keys_ ? -INFINITY
                          : mask.data  ? call_.added_to_score(mask, query_, key)
                                       : 0;
      Interval sums[kKeys];
      const int terms = __any_sync(Block::kAllLanes, added != -INFINITY) ? size : 0;
      for (int term = c * kRun; term < terms; term += Terms::kTermsOfQuad) {
        Terms own;
        Piece<T, true, kKeys, kRun, 2> others;
        own.load(q, call_.queries.alignment, q.at(0, term), 1, size - term);
        others.load(k, call_.keys.alignment, k.at(first, term), keys_ - first, size - term);
#pragma unroll
        for (int i = 0; i < kKeys * Terms::kTerms; ++i)
          sums[i % kKeys].add_product(own.at(0, i / kKeys), others.at(i % kKeys, i / kKeys));
      }
      Quick<float> product = merge_in_quad(block_, sums).rounded();
      if (!product.holds && added != -INFINITY) product.value = exact_dot(q, line_of(k, key), size);
      if (key < keys_) memory_.weights[key] = top.score(product.value, call_.scale, added);
    }
    team(kThreadBits).merge(top);
    return top;
  }

  // Returns their total.
  __device__ __forceinline__ float weigh_keys(Top top) const {
    Interval total;
    for (int key = block_.thread(); key < keys_; key += kMostThreads)
      total.add_product(memory_.weights[key] = top.weight(memory_.weights[key]), 1);
    team(kThreadBits).merge(total);
    return total_of(total, memory_.weights, keys_);
  }

  __device__ __forceinline__ void weigh_values(float total) const {
    constexpr int kKeys = 8, kStep = 2 * kWarps;
    const Matrix v = call_.values.of(sequence_, head_), out = job_.out.of(sequence_, head_);
    const int thread = block_.thread(), size = call_.values.size;
    for (int left = 0; left < size; left += kColumns) {
      const int column = left + thread % 16 * 4;
      Interval sums[4];
      for (int first = thread / 16; first < keys_ && column < size; first += kKeys * kStep) {
        float weights[kKeys];
        Piece<T, true, 1, 4> values[kKeys] = {};
#pragma unroll
        for (int i = 0; i < kKeys; ++i) {
          const int key = first + i * kStep;
          weights[i] = key < keys_ ? memory_.weights[key] : -0.0f;
          if (!is_absent(weights[i]))
            values[i].load(v, call_.values.alignment, v.at(key, column), 1, size - column);
        }
#pragma unroll
        for (int i = 0; i < 4 * kKeys; ++i)
          sums[i % 4].add_product(weights[i / 4], values[i / 4].at(0, i % 4));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Team<Block>(block_, {kMostThreads, 4, 1}).merge(sums[i]);
        if (thread % 32 < 16) memory_.sums[thread / 32][thread % 16 * 4 + i] = sums[i];
      }
      block_.sync();
      if (thread < kColumns && left + thread < size) {
        Interval sum;
        for (const auto& of_warp : memory_.sums) sum.merge(of_warp[thread]);
        Quick<float> weighted = sum.rounded();
        if (!weighted.holds) {
          weighted.value =
              exact_dot(line_of(memory_.weights), column_of(v, left + thread), keys_, true);
        }
        *reinterpret_cast<T*>(out.at(query_, left + thread)) = narrow<T>(weighted.value / total);
      }
      block_.sync();
    }
  }

  const Job& job_;
  const Attention& call_;
  Block block_;
  Memory& memory_;
  const uint32_t query_, head_, sequence_;
  const int keys_;
};

}  // namespace

void run_attention_rows(const Attention& call, const Heads& out, DeviceStream stream) {
  visit_short_float(out.first.dtype, [&](auto stored) {
    using Kernel = AttendRow<decltype(stored)>;
    LaunchBlocks{stream}.run<Kernel>(RowJob{call, out},
                                     call.batch * call.heads * call.queries.lines,
                                     Kernel::kMostThreads, sizeof(typename Kernel::Memory));
  });
}

}  // namespace exact::cuda
