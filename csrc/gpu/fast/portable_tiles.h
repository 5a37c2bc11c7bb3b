// The fast product in plain float32 multiply-adds, for a device without a suitable matrix unit.
#pragma once

#include "totals.h"

namespace exact::gpu {

struct PortableFastTiles {
  using Job = TileJob;
  static constexpr int kMostThreads = 256, kLeastBlocks = 2;
  static constexpr int kRows = 64, kColumns = 128, kTermsOfStage = 32;
  static constexpr uint32_t kSharedBytes = (kRows + kColumns) * kTermsOfStage * 4;

  // A thread's results.
  using Own = Totals<4, 1>;
  static EXACT_INLINE int first_row(uint32_t thread) { return thread / 16 * 4; }
  static EXACT_INLINE int first_column(uint32_t thread) { return thread % 16 * 8; }

  // Calls visit(side, line of the tile, chunk, its terms) for a thread's share of some chunks.
  template <class Visitor>
  static EXACT_INLINE void each_chunk(const FastJob& job, const Work& work, int segment,
                                      int first_chunk, int chunks, uint32_t thread, Visitor visit) {
    EXACT_UNROLL
    for (int side = 0; side < 2; ++side) {
      const uint32_t lines = side == 0 ? kRows : kColumns, line = thread % lines;
      const uint32_t place = side == 0 ? work.first_place + line : Panel::place_of_column(line);
      const char* panel = job.panel(side, work.first_panel[side] + segment);
      for (int chunk = thread / lines; chunk < chunks; chunk += kMostThreads / lines) {
        const char* from = panel + Panel::offset(place, first_chunk + chunk);
        visit(side, line, chunk,
              line < lines_of(work.product, side) ? *reinterpret_cast<const Panel::Chunk*>(from)
                                                  : Panel::Chunk{});
      }
    }
  }

  template <class Block>
  static EXACT_INLINE void run(const TileJob& tiles, const Block& block) {
    const Work work = tiles.work<kRows, kColumns>(block.index());
    if (work.product.rows <= 0) return;
    const uint32_t thread = block.thread();
    uint32_t* const stages[] = {block.shared(), block.shared() + kRows * kTermsOfStage};
    const auto stage = [&](int side, int line, int chunk, Panel::Chunk terms) {
      const int lines = side == 0 ? kRows : kColumns;
      EXACT_UNROLL
      for (int k = 0; k < 8; ++k) {
        const uint32_t word = terms.words[k / 2];
        stages[side][(8 * chunk + k) * lines + line] =
            bits_of(k % 2 ? fast::high_term(word) : fast::low_term(word));
      }
    };

    Own totals;
    Own::Carries carries;
    totals.add_up(work.segments, carries, [&](int first, int end) {
      for (int segment = first; segment < end; ++segment) {
        float p[4][8] = {};
        EXACT_KEEP_LOOP
        for (int term = 0; term < kSegment; term += kTermsOfStage) {
          block.sync();
          each_chunk(tiles.job, work, segment, term / 8, kTermsOfStage / 8, thread, stage);
          block.sync();
          multiply(stages[0] + first_row(thread), stages[1] + first_column(thread), p);
        }
        EXACT_UNROLL
        for (int i = 0; i < 32; ++i) totals.sums[i / 8][i % 8] += fast::on_grid(p[i / 8][i % 8]);
      }
    });
    const auto row_of = [&](int i) { return first_row(thread) + i; };
    totals.store(tiles.job, work, carries, row_of, first_column(thread));
  }

 private:
  static EXACT_INLINE void multiply(const uint32_t* a, const uint32_t* b, float (&p)[4][8]) {
    for (int term = 0; term < kTermsOfStage; ++term) {
      const auto rows = *reinterpret_cast<const Pack<float, 4>*>(a + term * kRows);
      const auto columns = *reinterpret_cast<const Pack<float, 8>*>(b + term * kColumns);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i)
        p[i / 8][i % 8] = libm::fma(rows.get(i / 8), columns.get(i % 8), p[i / 8][i % 8]);
    }
  }
};

}  // namespace exact::gpu
