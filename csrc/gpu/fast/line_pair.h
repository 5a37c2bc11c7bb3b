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
struct LinePair {
  static constexpr int kChunks = 4;

  Panel::Chunk chunks[2][kChunks];

  // Terms beyond a line's end are zeros. A line beyond the last repeats that one.
  EXACT_INLINE void load(const Matrix& matrix, int64_t line, int64_t lines, int64_t segment,
                         int64_t terms, uint32_t quarter) {
    const int64_t first = segment * kSegment + 8 * quarter, step = 2 * matrix.step_stride;
    const int left = first < terms ? lesser(terms - first, kSegment) : 0;
    const char* from = matrix.data + 2 * lesser(line, lines - 1) * matrix.line_stride + first * step;
    const int64_t to_second = line + 1 < lines ? 2 * matrix.line_stride : 0;
    if (has_whole_chunks(matrix, terms)) {
      EXACT_UNROLL
      for (int i = 0; i < 2 * kChunks; ++i) {
        const char* chunk = from + i / kChunks * to_second + i % kChunks * 64;
        chunks[i / kChunks][i % kChunks] =
            i % kChunks * 32 < left ? *reinterpret_cast<const Panel::Chunk*>(chunk) : Panel::Chunk{};
      }
    } else if (to_second == 2 && (uintptr_t(from) | step) % 4 == 0) {
      load_by_term(from, step, left, [](const char* at) { return load_word(at); });
    } else {
      load_by_term(from, step, left, [=](const char* at) {
        return reinterpret_cast<const BFloat16*>(at)->bits |
               uint32_t(reinterpret_cast<const BFloat16*>(at + to_second)->bits) << 16;
      });
    }
  }

  // Asks for what a later `load` will read.
  static EXACT_INLINE void prefetch([[maybe_unused]] const Matrix& matrix, [[maybe_unused]] int64_t line, [[maybe_unused]] int64_t lines, [[maybe_unused]] int64_t segment,
                         [[maybe_unused]] int64_t terms, [[maybe_unused]] uint32_t quarter) {
#ifdef __CUDA_ARCH__
    const int64_t term = segment * kSegment + quarter % 2 * 64, own = line + quarter / 2;
    if (matrix.step_stride == 1 && term < terms && own < lines)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(matrix.data + 2 * (own * matrix.line_stride + term)));
#endif
  }

  // Step 1. The four threads call it together, and all get both quanta.
  template <class Block>
  EXACT_INLINE void measure(const Block& block, int (&quanta)[2]) const {
    uint32_t largest[2] = {};
    each_word([&](int line, uint32_t word) { largest[line] = larger_halves(largest[line], word); });
    uint32_t both = larger_halves(low_halves(largest[0], largest[1]),  //
                                  high_halves(largest[0], largest[1]));
    EXACT_UNROLL
    for (uint32_t bit = 0; bit < 2; ++bit) {
      uint32_t other[] = {both};
      block.exchange(other, bit);
      both = larger_halves(both, other[0]);
    }
    const fast::Gauge gauges[] = {fast::Gauge(both & 0x7fff), fast::Gauge(both >> 16 & 0x7fff)};
    uint32_t sums[2] = {};
    each_word([&](int line, uint32_t word) {
      sums[line] += gauges[line].square(fast::low_term(word));
      sums[line] += gauges[line].square(fast::high_term(word));
    });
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
    Panel::Chunk own = chunks[line][chunk];
    EXACT_UNROLL
    for (uint32_t& word : own.words) word = rounder.both(word);
    return own;
  }

 private:
  static EXACT_INLINE uint32_t low_halves(uint32_t a, uint32_t b) { return (a & 0xffff) | b << 16; }
  static EXACT_INLINE uint32_t high_halves(uint32_t a, uint32_t b) {
    return fast::word_of(bit_cast<float>(a), bit_cast<float>(b));
  }

  // A warp reads only 32 adjacent bytes, and its neighbours read the rest of the cache line.
  static EXACT_INLINE uint32_t load_word(const char* at) {
#ifdef __CUDA_ARCH__
    uint32_t word;
    asm volatile("ld.global.L2::128B.b32 %0, [%1];" : "=r"(word) : "l"(at));
    return word;
#else
    return *reinterpret_cast<const uint32_t*>(at);
#endif
  }

  // `read` gives a term of both lines as a word.
  template <class Read>
  EXACT_INLINE void load_by_term(const char* from, int64_t step, int left, Read read) {
    uint32_t terms[8 * kChunks];
    step = opaque(step);  // or all its multiples are kept for the next segment
    EXACT_UNROLL
    for (int i = 0; i < 8 * kChunks; ++i) {
      terms[i] = i / 8 * 32 + i % 8 < left ? read(from) : 0;
      from += i % 8 == 7 ? 25 * step : step;
    }
    EXACT_UNROLL
    for (int i = 0; i < 4 * kChunks; ++i) {
      chunks[0][i / 4].words[i % 4] = low_halves(terms[2 * i], terms[2 * i + 1]);
      chunks[1][i / 4].words[i % 4] = high_halves(terms[2 * i], terms[2 * i + 1]);
    }
  }

  template <class Visitor>
  EXACT_INLINE void each_word(Visitor visit) const {
    EXACT_UNROLL
    for (int i = 0; i < 8 * kChunks; ++i) visit(i % 2, chunks[i % 2][i / 8].words[i / 2 % 4]);
  }
};

}  // namespace exact::gpu
