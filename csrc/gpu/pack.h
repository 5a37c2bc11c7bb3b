// Loads and stores of one pack: adjacent elements of a row that move as one vector.
#pragma once

#include "job.h"

namespace exact::gpu {

// Held as words, so that the compiler keeps 16-bit elements two to a register.
template <class T, int Length>
struct alignas(sizeof(T) * Length < kPackBytes ? sizeof(T) * Length : kPackBytes) Pack {
  static constexpr int kBytes = sizeof(T) * Length;
  using Word =
      std::conditional_t<kBytes == 1, uint8_t, std::conditional_t<kBytes == 2, uint16_t, uint32_t>>;
  Word words[kBytes / sizeof(Word)];

  EXACT_INLINE T get(int i) const {
    if constexpr (sizeof(T) == 8) {
      return bit_cast<T>(uint64_t(words[2 * i + 1]) << 32 | words[2 * i]);
    } else {
      return bit_cast<T>(Bits(words[i / kPerWord] >> shift(i)));
    }
  }

  EXACT_INLINE Compute<T> widened(int i) const {
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (i % 2 == 1) return bit_cast<float>(uint32_t(words[i / 2] & 0xffff0000));
    }
    return widen(get(i));
  }

  // Elements have to be set in order.
  EXACT_INLINE void set(int i, T value) {
    if constexpr (sizeof(T) == 8) {
      words[2 * i] = uint32_t(bit_cast<uint64_t>(value));
      words[2 * i + 1] = uint32_t(bit_cast<uint64_t>(value) >> 32);
    } else {
      const Word earlier = i % kPerWord == 0 ? 0 : words[i / kPerWord];
      words[i / kPerWord] = earlier | Word(bit_cast<Bits>(value)) << shift(i);
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t,
                                  std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;
  static constexpr int kPerWord = sizeof(T) < sizeof(Word) ? sizeof(Word) / sizeof(T) : 1;
  static EXACT_INLINE int shift(int i) { return i % kPerWord * 8 * sizeof(T); }
};

// An optimisation barrier. The compiler must recompute whatever depends on the result, and so does
// not keep earlier values of it in registers.
template <class Word>
EXACT_INLINE Word opaque(Word word) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<Word, float>) {
    asm volatile("" : "+f"(word));
  } else if constexpr (sizeof(Word) == 4) {
    asm volatile("" : "+r"(word));
  } else {
    asm volatile("" : "+l"(word));
  }
#endif
  return word;
}

template <class T, int Length>
EXACT_INLINE void make_opaque(Pack<T, Length>& pack) {
#pragma unroll
  for (uint32_t& word : pack.words) word = opaque(word);
}

template <class C>
EXACT_INLINE C immediate_as(uint64_t bits) {
  return bit_cast<Pack<C, 8 / sizeof(C)>>(bits).get(0);
}

template <int Length, class T>
EXACT_INLINE Pack<T, Length> load_aligned(const T* first) {
  return *reinterpret_cast<const Pack<T, Length>*>(first);
}

// Starts to bring whole, aligned packs into L2.
EXACT_INLINE void prefetch_packs([[maybe_unused]] const void* first,
                                 [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(first), "r"(bytes));
#endif
}

// A warp reads a transposed operand in short pieces. Asking L2 for the 256 bytes around each, which
// the tile's other warps need, is 1 to 4% quicker on an H100.
template <class T>
EXACT_INLINE T load_with_neighbours(const T* element) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    uint16_t bits;
    asm volatile("ld.global.L2::256B.b16 %0, [%1];" : "=h"(bits) : "l"(element));
    return bit_cast<T>(bits);
  } else if constexpr (sizeof(T) == 4) {
    uint32_t bits;
    asm volatile("ld.global.L2::256B.b32 %0, [%1];" : "=r"(bits) : "l"(element));
    return bit_cast<T>(bits);
  }
#endif
  return *element;
}

template <int Length, class T>
EXACT_INLINE Pack<T, Length> load_transposed(const T* first, uint32_t stride) {
  Pack<T, Length> pack;
#pragma unroll
  for (int i = 0; i < Length; ++i) pack.set(i, load_with_neighbours(first + uint64_t(stride) * i));
  return pack;
}

// 16-bit elements come two to a load: one at a time, misaligned bfloat16 is 3% slower on an H100.
template <int Length, class T>
EXACT_INLINE Pack<T, Length> load_unaligned(const T* first) {
  Pack<T, Length> pack;
  if constexpr (sizeof(T) == 2) {
    constexpr int kWords = Length / 2;
    if (uintptr_t(first) % 4 == 0) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) pack.words[i] = load_aligned<2>(first + 2 * i).words[0];
      return pack;
    }
    uint32_t straddling[kWords + 1];  // from the element before the pack to the one after it
    straddling[0] = uint32_t(bit_cast<uint16_t>(first[0])) << 16;
    straddling[kWords] = bit_cast<uint16_t>(first[Length - 1]);
#pragma unroll
    for (int i = 1; i < kWords; ++i) straddling[i] = load_aligned<2>(first + 2 * i - 1).words[0];
#pragma unroll
    for (int i = 0; i < kWords; ++i) pack.words[i] = straddling[i] >> 16 | straddling[i + 1] << 16;
  } else {
#pragma unroll
    for (int i = 0; i < Length; ++i) pack.set(i, first[i]);
  }
  return pack;
}

// Two results of a 16-bit type in one word.
template <class T>
EXACT_INLINE uint32_t narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | uint32_t(narrow<T>(high).bits) << 16;
#endif
}

template <class T, int Length>
EXACT_INLINE Pack<T, Length> narrow_pack(const Compute<T> (&values)[Length]) {
  Pack<T, Length> pack;
  if constexpr (kIs16Bit<T> && Length > 1) {
#pragma unroll
    for (int i = 0; i < Length; i += 2)
      pack.words[i / 2] = narrow_pair<T>(values[i], values[i + 1]);
  } else {
#pragma unroll
    for (int i = 0; i < Length; ++i) pack.set(i, narrow<T>(values[i]));
  }
  return pack;
}

// For operands of another type. These are not inlined, to keep a switch over every dtype out of the
// kernels.
template <class C>
EXACT_RARE C load_converted(const char* data, DType dtype, uint32_t offset) {
  return read_as<C>(data + uint64_t(offset) * size_of(dtype), dtype);
}

template <class R>
EXACT_RARE void store_converted(R result, char* data, DType dtype, uint32_t offset) {
  visit_dtype(dtype, [&](auto out) {
    using Out = decltype(out);
    if constexpr (kIsResultType<Out> && kCastExists<R, Out>) {
      reinterpret_cast<Out*>(data)[offset] = cast<Out>(result);
    }
  });
}

}  // namespace exact::gpu
