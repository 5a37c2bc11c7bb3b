// The unit of float32 and integer multiply-adds. It reads sheets straight from the device's memory.
#pragma once

#include "strip.h"

namespace exact::gpu {

template <class Block>
class PortableUnit {
 public:
  static constexpr Occupancy occupancy(int) { return {1, 2}; }

  // The threads' own operands, by thread.
  using Memory = uint32_t[24][kGroupThreads];

  template <class Kernel>
  static int lay_out(FastAttentionJob& job, int) {
    job.groups = 1;
    return sizeof(Memory);
  }

  static EXACT_INLINE int group_of(const Block&) { return 0; }

  template <int Count>
  EXACT_INLINE Spans<Count> hold(const Spans<Count>& spans) const {
    return spans;
  }

  template <class Walk, class SpansOf, class Visitor>
  EXACT_INLINE void each_tile(const Walk& walk, SpansOf spans_of, Visitor visit) const {
    EXACT_KEEP_LOOP
    for (int tile = walk.first_from(walk.tiles.first); tile < walk.tiles.end();
         tile = walk.first_from(tile + 1))
      visit(tile, spans_of(tile));
  }

  template <class... Arrays>
  EXACT_INLINE void finish(Arrays&...) const {}

  EXACT_INLINE PortableUnit(const FastAttentionJob&, const Block& block) : block_(block) {}

  EXACT_INLINE void multiply(Products& p, const char* a, const char* b, int sheets) const {
    const int row = block_.thread() / 32 * 16 + block_.thread() % 32 / 4;
    add_up(p, b, sheets, [&](int sheet, int chunk, int which) EXACT_LAMBDA {
      return chunk_of(a + sheet * Sheet::kBytes, row + 8 * which, chunk);
    });
  }

  EXACT_INLINE void multiply(Products& p, const uint32_t (&words)[16], const char* b) const {
    EXACT_UNROLL
    for (int i = 0; i < 16; ++i) memory()[i][block_.thread()] = words[i];
    block_.sync_quad();
    add_up(p, b, 1, [&](int, int chunk, int which) EXACT_LAMBDA {
      Sheet::Chunk own;
      EXACT_UNROLL
      for (int i = 0; i < 4; ++i) own.words[i] = in_quad(chunk % 4, chunk / 4 * 8 + 2 * i + which);
      return own;
    });
    block_.sync_quad();
  }

  EXACT_INLINE void weigh(DigitSums& sums, const uint32_t (&digits)[3][8], const char* b) const {
    EXACT_UNROLL
    for (int i = 0; i < 24; ++i) memory()[i][block_.thread()] = digits[i / 8][i % 8];
    block_.sync_quad();
    EXACT_KEEP_LOOP
    for (int word = 0; word < 16; ++word) {
      uint32_t weights[3][2];
      EXACT_UNROLL
      for (int i = 0; i < 6; ++i)
        weights[i / 2][i % 2] = in_quad(word % 4, i / 2 * 8 + word / 4 * 2 + i % 2);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        const auto of_values = [&](int half) EXACT_LAMBDA {
          const char* chunk = b + Sheet::offset(Sheet::kByLane, column(i), 4 * half + word % 4);
          return reinterpret_cast<const uint32_t*>(chunk)[word / 4];
        };
        const uint32_t high = of_values(0), low = of_values(1), which = row_in_thread(i);
        sums[2][i] += dot(weights[2][which], high);
        sums[1][i] += dot(weights[2][which], low) + dot(weights[1][which], high);
        sums[0][i] += dot(weights[1][which], low) + dot(weights[0][which], high);
      }
    }
    block_.sync_quad();
  }

 private:
  static EXACT_INLINE Sheet::Chunk chunk_of(const char* sheet, int line, int chunk) {
    return *reinterpret_cast<const Sheet::Chunk*>(sheet +
                                                  Sheet::offset(Sheet::kByLane, line, chunk));
  }

  EXACT_INLINE Memory& memory() const { return *reinterpret_cast<Memory*>(block_.shared()); }
  EXACT_INLINE int column(int i) const { return i / 4 * 8 + block_.thread() % 4 * 2 + i % 2; }
  EXACT_INLINE uint32_t in_quad(int thread, int word) const {
    return memory()[word][(block_.thread() & ~3) + thread];
  }

  static EXACT_INLINE int32_t dot(uint32_t unsigned_bytes, uint32_t signed_bytes) {
    int32_t sum = 0;
#ifdef __CUDA_ARCH__
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
#else
    EXACT_UNROLL
    for (int shift = 0; shift < 32; shift += 8)
      sum += int32_t(unsigned_bytes >> shift & 0xff) * int8_t(signed_bytes >> shift);
#endif
    return sum;
  }

  template <class ChunkOfRow>
  EXACT_INLINE void add_up(Products& p, const char* b, int sheets, ChunkOfRow chunk_of_row) const {
    EXACT_UNROLL
    for (float& own : p) own = 0;
    EXACT_KEEP_LOOP
    for (int step = 0; step < 8 * sheets; ++step) {
      const int sheet = step / 8, chunk = step % 8;
      const Sheet::Chunk rows[2] = {chunk_of_row(sheet, chunk, 0), chunk_of_row(sheet, chunk, 1)};
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        const Sheet::Chunk other = chunk_of(b + sheet * Sheet::kBytes, column(i), chunk);
        EXACT_UNROLL
        for (int t = 0; t < 8; ++t)
          p[i] = libm::fma(rows[row_in_thread(i)].widened(t), other.widened(t), p[i]);
      }
    }
  }

  const Block block_;
};

}  // namespace exact::gpu
