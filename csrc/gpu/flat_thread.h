// The kernel for one run of whole packs, whose inputs are adjacent elements or numbers. It has no
// indices to work out and few arguments to fetch, which shows while the tensors fit in L2.
#pragma once

#include "evaluate.h"

namespace exact::gpu {

template <class Op>
struct FlatThread {
  using T = typename Op::Operand;
  using R = typename Op::Result;
  using C = Compute<T>;
  using Job = FlatJob<Op::kArity>;
  static constexpr int kArity = Op::kArity, kLength = kPackLength<Op>;
  static constexpr int kCount = kFlatPacksPerThread<kLength>;

  static uint32_t blocks(const Job& job) { return (job.packs - 1) / (kThreads * kCount) + 1; }

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    const uint32_t first = block * (kThreads * kCount) + thread;
    if (first >= job.packs) return;

    Arriving<T, kLength> loaded[kArity][kCount];
#pragma unroll
    for (int k = 0; k < kArity; ++k) {
      if (job.access[k] == Access::immediate) continue;
#pragma unroll
      for (int p = 0; p < kCount; ++p) {
        // A pack past the end reads the first again, and writes nothing.
        const uint32_t pack = first + p * kThreads < job.packs ? first + p * kThreads : first;
        const T* data = reinterpret_cast<const T*>(job.inputs[k].data) + pack * kLength;
        loaded[k][p] = __builtin_expect(job.access[k] == Access::aligned, 1)
                           ? Arriving<T, kLength>{load_aligned<kLength>(data)}
                           : load_unaligned<kLength>(data);
      }
    }

#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      C operands[kArity][kLength];
#pragma unroll
      for (int k = 0; k < kArity; ++k) {
        if (job.access[k] == Access::immediate) {
#pragma unroll
          for (int i = 0; i < kLength; ++i)
            operands[k][i] = immediate_as<C>(job.inputs[k].immediate);
        } else {
          const Pack<T, kLength> pack = loaded[k][p].get();
#pragma unroll
          for (int i = 0; i < kLength; ++i) operands[k][i] = pack.widened(i);
        }
      }
      const auto results = evaluate_pack<Op>(operands, std::make_index_sequence<kArity>());
      const uint32_t pack = first + p * kThreads;
      if (pack < job.packs) reinterpret_cast<Pack<R, kLength>*>(job.out)[pack] = results;
    }
  }
};

}  // namespace exact::gpu
