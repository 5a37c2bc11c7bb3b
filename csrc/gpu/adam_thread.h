// The device side of the Adam kernels. CUDA and SYCL only launch them. Each has a `Job`, which
// holds its arguments, and a `run` for one of a block's kThreads threads.
#pragma once

#include "../layout/adam_update.h"
#include "pack.h"

namespace exact::gpu {

template <class T, bool Amsgrad, int Length>
EXACT_INLINE void step_packs(const AdamScalars<Compute<T>>& scalars,
                             Pack<T, Length> (&packs)[kMaxAdamOperands]) {
  Compute<T> p[Length], m[Length], v[Length], max_v[Length];
#pragma unroll
  for (int i = 0; i < Length; ++i) {
    const auto x = [&](int k) { return packs[k].widened(i); };
    const auto next = Adam<T, Amsgrad>::step(scalars, x(kParam), x(kGrad), x(kExpAvg), x(kExpAvgSq),
                                             Amsgrad ? x(kMaxExpAvgSq) : Compute<T>(0));
    p[i] = next.p, m[i] = next.m, v[i] = next.v, max_v[i] = next.max_v;
  }
  packs[kParam] = narrow_pack<T>(p);
  packs[kExpAvg] = narrow_pack<T>(m);
  packs[kExpAvgSq] = narrow_pack<T>(v);
  if constexpr (Amsgrad) packs[kMaxExpAvgSq] = narrow_pack<T>(max_v);
}

// Many dense parameters at once, each with its own scalars. A block works on one of them, and a
// thread on one pack of each operand. The job takes at most JobBytes.
template <class T, bool Amsgrad, int JobBytes>
struct DenseAdam {
  static constexpr int kOperands = adam_operands(Amsgrad);
  static constexpr int kLength = kPackBytes / sizeof(T);
  static constexpr uint32_t kBlockElements = kThreads * kLength;

  struct Parameter {
    T* data[kOperands];
    AdamScalars<Compute<T>> scalars;
    uint32_t count;
    bool aligned;  // every operand starts on a pack
  };

  static constexpr int kCapacity = (JobBytes - 8) / (sizeof(Parameter) + sizeof(uint32_t));

  struct Job {
    uint32_t size;
    uint32_t first_blocks[kCapacity];
    Parameter parameters[kCapacity];
  };
  static_assert(sizeof(Job) <= JobBytes);

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    uint32_t index = 0;
    for (uint32_t end = job.size; end - index > 1;) {
      const uint32_t middle = (index + end) / 2;
      const bool before = block < job.first_blocks[middle];
      end = before ? middle : end;
      index = before ? index : middle;
    }
    const Parameter& parameter = job.parameters[index];
    const uint32_t start = (block - job.first_blocks[index]) * kBlockElements;
    const uint32_t count = parameter.count;
    // Without packs, a thread's elements lie kThreads apart, so that a warp's loads still coalesce.
    const bool in_packs = parameter.aligned && start + kBlockElements <= count;
    const uint32_t first = start + (in_packs ? thread * kLength : thread);
    if (first >= count) return;

    Pack<T, kLength> packs[kMaxAdamOperands];
    if (in_packs) {
#pragma unroll
      for (int k = 0; k < kOperands; ++k)
        packs[k] = load_aligned<kLength>(parameter.data[k] + first);
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        const uint32_t at = first + i * kThreads;
#pragma unroll
        for (int k = 0; k < kOperands; ++k)
          packs[k].set(i, parameter.data[k][at < count ? at : first]);
      }
    }
    const AdamScalars<Compute<T>> scalars = parameter.scalars;
    step_packs<T, Amsgrad>(scalars, packs);
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      if (k == kGrad) continue;
      T* to = parameter.data[k] + first;
      if (in_packs) {
        *reinterpret_cast<Pack<T, kLength>*>(to) = packs[k];
      } else {
#pragma unroll
        for (int i = 0; i < kLength; ++i) {
          if (first + i * kThreads < count) to[i * kThreads] = packs[k].get(i);
        }
      }
    }
  }
};

// One parameter with operands in any layout, an element to a thread.
template <class T, bool Amsgrad>
struct StridedAdam {
  static constexpr int kOperands = adam_operands(Amsgrad);

  struct Job {
    T* data[kOperands];
    AdamScalars<Compute<T>> scalars;
    uint32_t count;
    int rank;
    Divider sizes[kMaxKernelRank];
    uint32_t strides[kMaxKernelRank][kOperands];
  };

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    uint32_t rest = block * kThreads + thread;
    if (rest >= job.count) return;
    uint32_t offsets[kOperands] = {};
    EXACT_FOR_DIMENSIONS(d, job.rank, kMaxKernelRank) {
      const uint32_t outer = job.sizes[d].quotient(rest);
      const uint32_t index = rest - outer * job.sizes[d].divisor;
      rest = outer;
#pragma unroll
      for (int k = 0; k < kOperands; ++k) offsets[k] += index * job.strides[d][k];
    }
    Pack<T, 1> packs[kMaxAdamOperands];
#pragma unroll
    for (int k = 0; k < kOperands; ++k) packs[k].set(0, job.data[k][offsets[k]]);
    step_packs<T, Amsgrad>(job.scalars, packs);
#pragma unroll
    for (int k = 0; k < kOperands; ++k) {
      if (k != kGrad) job.data[k][offsets[k]] = packs[k].get(0);
    }
  }
};

}  // namespace exact::gpu
