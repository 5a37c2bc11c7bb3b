// The pointwise kernel for a whole number of packs, with inputs that are contiguous or numbers. It
// has no index arithmetic and few arguments, which is measurably faster while the tensors fit in
// L2.
#pragma once

#include "evaluate.h"

namespace exact::gpu {

// A pack whose loads are in flight. `get` waits for them, so a kernel issues all its other loads
// first.
template <class T, int Length>
struct Arriving {
  Pack<T, Length> pack;
  // Whether `pack` starts one 16-bit element late, for alignment. `first` is then the skipped
  // element.
  bool is_ahead = false;
  uint32_t first = 0;

  EXACT_INLINE Pack<T, Length> get() const {
    Pack<T, Length> whole = pack;
    if constexpr (sizeof(T) == 2) {
      if (!is_ahead) return whole;
#pragma unroll
      for (int i = 0; i < Length / 2; ++i)
        whole.words[i] = (i == 0 ? first : pack.words[i - 1] >> 16) | pack.words[i] << 16;
    }
    return whole;
  }
};

// As load_unaligned, but 10% faster here for 16-bit types. In the general kernel, this form makes
// ptxas wait for each pack's load before it issues the next, even where they are aligned.
template <int Length, class T>
EXACT_INLINE Arriving<T, Length> start_unaligned_load(const T* first) {
  if constexpr (sizeof(T) == 2) {
    constexpr int kLast = Length / 2 - 1;
    Arriving<T, Length> loaded;
    loaded.is_ahead = uintptr_t(first) % 4 != 0;
    const T* pairs = first + loaded.is_ahead;
#pragma unroll
    for (int i = 0; i < kLast; ++i) loaded.pack.words[i] = load_aligned<2>(pairs + 2 * i).words[0];
    if (loaded.is_ahead) {
      loaded.first = bit_cast<uint16_t>(first[0]);
      loaded.pack.words[kLast] = bit_cast<uint16_t>(first[Length - 1]);
    } else {
      loaded.pack.words[kLast] = load_aligned<2>(pairs + 2 * kLast).words[0];
    }
    return loaded;
  } else {
    return {load_unaligned<Length>(first)};
  }
}

template <class Op>
struct FlatThread {
  using T = typename Op::Operand;
  using R = typename Op::Result;
  using C = Compute<T>;
  using Job = FlatJob<Op::kArity>;
  static constexpr int kArity = Op::kArity, kLength = kPackLength<Op>;
  static constexpr int kCount = kFlatPacksPerThread<Op, kLength>;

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
                           : start_unaligned_load<kLength>(data);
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
