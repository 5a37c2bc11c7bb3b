// A segment of two adjacent lines, in the registers of four adjacent threads.
#pragma once

#include "job.h"

namespace exact::gpu {

// For each half of the words, the one of greater size, with any sign.
EXACT_INLINE uint32_t larger_halves(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 860
  asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  return fast::larger(a & 0x7fff0000, b & 0x7fff0000) | fast::larger(a & 0x7fff, b & 0x7fff);
#endif
}

// Whether each line's chunks can be loaded as vectors.
EXACT_INLINE bool has_whole_chunks(const Matrix& matrix, int64_t terms) {
  return matrix.step_stride == 1 &&
         (uintptr_t(matrix.data) | 2 * matrix.line_stride | 2 * terms) % kPackBytes == 0;
}

// Thread q of the four holds the chunks q, q + 4, q + 8 and q + 12 of each line.
inline constexpr int kChunksOfThread = 4;

// Where a thread finds its share of two lines. A line beyond the last repeats that one.
struct PairSource {
  enum Access : uint8_t { kChunks, kWords, kTerms };

  const char* first;
  int64_t step, pitch;    // in bytes
  int segments, in_last;  // the thread's terms in the last segment, from its first one on
  Access access;
  bool has_second;

  EXACT_INLINE PairSource(const Matrix& matrix, int64_t terms, uint32_t quarter)
      : step(2 * matrix.step_stride),
        pitch(2 * matrix.line_stride),
        segments(fast::segments_in(terms)),
        in_last(int((terms - 1) & (kSegment - 1)) + 1 - 8 * quarter) {}

  EXACT_INLINE void point_at(const Matrix& matrix, int64_t line, int64_t lines, int64_t terms,
                             uint32_t quarter) {
    first = matrix.data + 2 * lesser(line, lines - 1) * matrix.line_stride + 8 * quarter * step;
    has_second = line + 1 < lines;
    const bool has_words =
        has_second && pitch == 2 && (uintptr_t(first) | step) % 4 == 0 && step >> 32 == 0;
    access = has_whole_chunks(matrix, terms) ? kChunks : has_words ? kWords : kTerms;
  }
};

// Which kinds of load take room in the L1 cache. Each kernel has measured what suits it.
struct Cached {
  bool chunks, words;
};

// Loads that may still be on their way. Terms beyond a line's end are zeros.
struct LoadedPair {
  static constexpr int kWords = 8 * kChunksOfThread;

  uint32_t words[kWords];
  bool is_by_term;  // a word then has a term of each line, and otherwise two terms of one

  EXACT_INLINE void load(const PairSource& source, int segment, Cached cached) {
    const int rest = source.segments - segment;
    const int left = rest > 1 ? kSegment : rest == 1 ? source.in_last : 0;
    const bool is_whole = left > term_of(kWords - 1);
    const int64_t to_second = source.has_second ? opaque(source.pitch) : 0;
    is_by_term = source.access != PairSource::kChunks;
    if (!is_by_term) {
      const char* from = source.first + int64_t(segment) * 2 * kSegment;
      const auto load_chunks = [&](int count, bool is_cached) {
        EXACT_UNROLL
        for (int i = 0; i < 2 * kChunksOfThread; ++i) {
          const int chunk = i % kChunksOfThread;
          const char* at = from + i / kChunksOfThread * to_second + 64 * chunk;
          const Panel::Chunk own = 32 * chunk < count ? load_chunk(at, is_cached) : Panel::Chunk{};
          EXACT_UNROLL
          for (int k = 0; k < 4; ++k) words[4 * i + k] = own.words[k];
        }
      };
      if (!is_whole) return load_chunks(left, true);
      return cached.chunks ? load_chunks(kSegment, true) : load_chunks(kSegment, false);
    }
    // Or the compiler would keep all its multiples for the next segment.
    const int64_t step = opaque(source.step);
    const char* from = source.first + segment * step * kSegment;
    if (is_whole && source.access == PairSource::kWords) {
      EXACT_UNROLL
      for (int i = 0; i < kWords; ++i)
        words[i] = load_word(from + uint64_t(uint32_t(step)) * term_of(i), cached.words);
      return;
    }
    const auto read = [](const char* at) { return reinterpret_cast<const BFloat16*>(at)->bits; };
    // A chunk at a time, or this rare path would set the kernel's count of registers.
    EXACT_UNROLL
    for (uint32_t& word : words) word = 0;
    EXACT_KEEP_LOOP
    for (int first = 0; first < kSegment; first += 32, from += 24 * step) {
      EXACT_UNROLL
      for (int i = 0; i < kWords - 8; ++i) words[i] = words[i + 8];
      EXACT_UNROLL
      for (int i = 0; i < 8; ++i, from += step) {
        words[kWords - 8 + i] =
            first + i < left ? read(from) | uint32_t(read(from + to_second)) << 16 : 0;
      }
    }
  }

 private:
  static constexpr EXACT_INLINE int term_of(int word) { return word / 8 * 32 + word % 8; }

  // A warp reads only part of a cache line at a time, so these ask for the rest.
  static EXACT_INLINE uint32_t load_word(const char* at, [[maybe_unused]] bool is_cached) {
#if __CUDA_ARCH__ >= 800
    uint32_t word;
    if (is_cached) {
      asm volatile("ld.global.L2::256B.b32 %0, [%1];" : "=r"(word) : "l"(at));
    } else {
      asm volatile("ld.global.L1::no_allocate.L2::256B.b32 %0, [%1];" : "=r"(word) : "l"(at));
    }
    return word;
#else
    return *reinterpret_cast<const uint32_t*>(at);
#endif
  }

  static EXACT_INLINE Panel::Chunk load_chunk(const char* at, [[maybe_unused]] bool is_cached) {
#if __CUDA_ARCH__ >= 800
    Panel::Chunk own;
    uint32_t* to = own.words;
    if (is_cached) {
      asm volatile("ld.global.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(at));
    } else {
      asm volatile("ld.global.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(at));
    }
    return own;
#else
    return *reinterpret_cast<const Panel::Chunk*>(at);
#endif
  }
};

class LinePair {
 public:
  // After this, `loaded` may take the next segment.
  EXACT_INLINE void take(const LoadedPair& loaded) {
    if (loaded.is_by_term) {
      EXACT_UNROLL
      for (int i = 0; i < kWords; ++i) {
        words_[0][i] = low_halves(loaded.words[2 * i], loaded.words[2 * i + 1]);
        words_[1][i] = high_halves(loaded.words[2 * i], loaded.words[2 * i + 1]);
      }
    } else {
      EXACT_UNROLL
      for (int i = 0; i < 2 * kWords; ++i) words_[i / kWords][i % kWords] = loaded.words[i];
    }
  }

  // Step 1. The four threads call it together, and all get both quanta.
  template <class Block>
  EXACT_INLINE void measure(const Block& block, int (&quanta)[2]) const {
    uint32_t largest[2] = {};
    EXACT_UNROLL
    for (int i = 0; i < 2 * kWords; ++i)
      largest[i % 2] = larger_halves(largest[i % 2], words_[i % 2][i / 2]);
    uint32_t both =
        larger_halves(low_halves(largest[0], largest[1]), high_halves(largest[0], largest[1]));
    EXACT_UNROLL
    for (uint32_t bit = 0; bit < 2; ++bit) {
      uint32_t other[] = {both};
      block.exchange(other, bit);
      both = larger_halves(both, other[0]);
    }
    const fast::Gauge gauges[] = {fast::Gauge(both & 0x7fff), fast::Gauge(both >> 16 & 0x7fff)};
    uint32_t sums[2] = {};
    EXACT_UNROLL
    for (int i = 0; i < 2 * kWords; ++i) {
      const uint32_t word = words_[i % 2][i / 2];
      // Spelt unlike the Rounder's, or the compiler would keep these floats, and run out of
      // registers.
      sums[i % 2] += gauges[i % 2].square(bit_cast<float>(low_halves(0, word)));
      sums[i % 2] += gauges[i % 2].square(bit_cast<float>(word & 0x7fff0000));
    }
    EXACT_UNROLL
    for (uint32_t bit = 0; bit < 2; ++bit) {
      uint32_t other[] = {sums[0], sums[1]};
      block.exchange(other, bit);
      sums[0] += other[0], sums[1] += other[1];
    }
    quanta[0] = gauges[0].quantum(sums[0]), quanta[1] = gauges[1].quantum(sums[1]);
  }

  // Step 2.
  EXACT_INLINE Panel::Chunk rounded(int line, int chunk, const fast::Rounder& rounder) const {
    Panel::Chunk own;
    EXACT_UNROLL
    for (int k = 0; k < 4; ++k) own.words[k] = rounder.both(words_[line][4 * chunk + k]);
    return own;
  }

 private:
  static constexpr int kWords = LoadedPair::kWords / 2;

  static EXACT_INLINE uint32_t low_halves(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
    asm("prmt.b32 %0, %0, %1, 0x5410;" : "+r"(a) : "r"(b));
    return a;
#else
    return (a & 0xffff) | b << 16;
#endif
  }
  static EXACT_INLINE uint32_t high_halves(uint32_t a, uint32_t b) {
    return fast::word_of(bit_cast<float>(a), bit_cast<float>(b));
  }

  uint32_t words_[2][kWords];
};

}  // namespace exact::gpu
