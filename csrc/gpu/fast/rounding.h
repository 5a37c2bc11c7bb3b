// The pass that finds each line's largest quantum, and rounds the factors into panels.
//
// A block has 64 teams of four threads, each with a LinePair. If one block can take whole lines, it
// does both, and reads them from memory once. Otherwise a first launch finds the largest quantum
// of each block's segments, and a second merges those and rounds.
#pragma once

#undef NDEBUG
#include <cassert>

#include "line_pair.h"

namespace exact::gpu {

struct RoundingJob {
  enum Source : uint8_t { kMeasured, kMerged, kGiven };

  struct Side {
    uint32_t blocks = 0;
    uint32_t span_bits = 0;  // of the teams that take segments of the same lines
    uint32_t sharers = 1;    // the blocks that do
    Source source = kMeasured;
    bool is_final = true;        // false for the first of two launches
    int32_t* partial = nullptr;  // by sharer, then by line

    EXACT_INLINE uint32_t lines() const { return 128 >> span_bits; }
  };

  FastJob job;
  Side sides[2];
  int ahead = 0;
};

struct RoundFactors {
  using Job = RoundingJob;
  static constexpr int kMostThreads = 256, kLeastBlocks = 3;

  template <class Block>
  static EXACT_INLINE void run(const Job& whole, const Block& block) {
    const FastJob& job = whole.job;
    if (block.index() == 0) check_offsets(job, block.thread());
    // A second launch goes backwards, and so starts on what the first has left in the cache.
    const uint32_t count = whole.sides[0].blocks + whole.sides[1].blocks;
    const bool is_second = whole.sides[0].source | whole.sides[1].source;
    uint32_t index = is_second ? count - 1 - block.index() : block.index();
    const int side = index >= whole.sides[0].blocks;
    index -= side * whole.sides[0].blocks;
    const Job::Side& own = whole.sides[side];
    const Rounded& to = job.factors[side];

    const uint32_t slots = own.blocks / own.sharers, sharer = index / slots;
    const FastJob::Place place = job.place_of(index % slots, side, own.lines());
    const Piece piece = job.piece(place.index);
    const Matrix matrix = side == 0 ? piece.product.a : piece.product.b;
    const int64_t lines = lines_of(piece.product, side), terms = piece.product.terms;
    if (place.line >= lines || piece.product.rows == 0) return;

    const uint32_t quarter = block.thread() % 4, span = 1 << own.span_bits;
    const uint32_t member = block.thread() / 4 % span;
    const int64_t line = place.line + (block.thread() / 4 >> own.span_bits) * 2;
    const int64_t first_panel = (side == 0 ? piece.first_panel[0] : piece.first_panel[1]) +
                                line / Panel::kLines * job.pitch();
    const int64_t own_line = (side == 0 ? piece.first_line[0] : piece.first_line[1]) + line;
    const int64_t all_lines = job.runs(side) * Panel::kLines;
    const int held = line < lines ? lesser(lines - line, 2) : 0;
    const int segments = fast::segments_in(terms), stride = own.sharers * span;

    LinePair pair;
    int quanta[2], largest[] = {fast::kNoQuantum, fast::kNoQuantum};
    const auto take = [&](int segment) {
      pair.load(matrix, line, lines, segment, terms, quarter);
      if (whole.ahead) pair.prefetch(matrix, line, lines, segment + stride, terms, quarter);
      pair.measure(block, quanta);
      if (to.quanta && segment < segments && int(quarter) < held) {
        to.quanta[(first_panel + segment) * Panel::kLines + line % Panel::kLines + quarter] =
            quarter == 0 ? quanta[0] : quanta[1];
      }
    };
    const auto note = [&](int first, int second) {
      largest[0] = fast::larger(largest[0], first), largest[1] = fast::larger(largest[1], second);
    };

    if (own.source == Job::kMeasured) {
      EXACT_KEEP_LOOP
      for (int first = sharer * span; first < segments; first += stride)
        take(first + member), note(quanta[0], quanta[1]);
    } else if (held != 0) {
      const bool is_given = own.source == Job::kGiven;
      const int32_t* known = (is_given ? to.largest : own.partial) + own_line;
      for (uint32_t i = block.thread() % (4 * span); i < (is_given ? 1 : own.sharers); i += 4 * span)
        note(known[i * all_lines], known[i * all_lines + held - 1]);
    }
    for (uint32_t bit = own.source == Job::kMeasured ? 2 : 0; bit < 2 + own.span_bits; ++bit) {
      uint32_t other[] = {uint32_t(largest[0]), uint32_t(largest[1])};
      block.exchange(other, bit);
      note(other[0], other[1]);
    }
    if (member == 0 && int(quarter) < held && own.source != Job::kGiven &&
        (!own.is_final || sharer == 0)) {
      int32_t* known = own.is_final ? to.largest : own.partial + sharer * all_lines;
      known[own_line + quarter] = quarter == 0 ? largest[0] : largest[1];
    }
    if (!own.is_final || !(to.panels || (to.quanta && own.source == Job::kGiven))) return;

    const bool is_loaded = own.source == Job::kMeasured && segments <= stride;
    EXACT_KEEP_LOOP
    for (int first = sharer * span; first < segments; first += stride) {
      const int segment = first + member;
      if (!is_loaded) take(segment);
      EXACT_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (!to.panels || segment >= segments || i >= held) continue;
        const fast::Rounder rounder(quanta[i], largest[i]);
        const uint32_t in_panel = line % Panel::kLines + i;
        const uint32_t at = side == 0 ? in_panel : Panel::place_of_column(in_panel);
        char* panel = to.panels + (first_panel + segment) * Panel::kBytes;
        EXACT_UNROLL
        for (int chunk = 0; chunk < LinePair::kChunks; ++chunk) {
          *reinterpret_cast<Panel::Chunk*>(panel + Panel::offset(at, quarter + 4 * chunk)) =
              pair.rounded(i, chunk, rounder);
        }
      }
    }
  }

 private:
  static EXACT_INLINE void check_offsets(const FastJob& job, uint32_t thread) {
    const Groups& groups = job.groups;
    for (int64_t group = thread; group < groups.count; group += kMostThreads) {
      assert(groups.end(group - 1) <= groups.end(group) && groups.end(group) <= groups.length &&
             "exact_ops: the offsets of a grouped product must ascend within its operand");
    }
  }
};

}  // namespace exact::gpu
