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
    uint32_t blocks = 0, slots = 0;
    int64_t all_lines = 0;   // with those that only pad the runs of 128
    uint32_t span_bits = 0;  // of the teams that take segments of the same lines
    uint32_t sharers = 1;    // the blocks that do
    Source source = kMeasured;
    bool is_final = true;        // false for the first of two launches
    int32_t* partial = nullptr;  // by sharer, then by line

    EXACT_INLINE uint32_t lines() const { return 128 >> span_bits; }
  };

  FastJob job;
  Side sides[2];
};

struct RoundFactors {
  using Job = RoundingJob;
  // A spill would wait in line behind the loads, so the kernel must fit its registers.
  static constexpr int kMostThreads = 256, kLeastBlocks = 3;

  template <class Block>
  static EXACT_INLINE void run(const Job& whole, const Block& block) {
    if (block.index() == 0) check_offsets(whole.job, block.thread());
    // A second launch goes backwards, and so starts on what the first has left in the cache.
    const uint32_t of_a = whole.sides[0].blocks, count = of_a + whole.sides[1].blocks;
    const bool is_second = whole.sides[0].source | whole.sides[1].source;
    const uint32_t index = is_second ? count - 1 - block.index() : block.index();
    index < of_a ? run_side<0>(whole, index, block) : run_side<1>(whole, index - of_a, block);
  }

 private:
  template <int Side, class Block>
  static EXACT_INLINE void run_side(const Job& whole, uint32_t index, const Block& block) {
    const FastJob& job = whole.job;
    const Job::Side& own = whole.sides[Side];
    const Rounded& to = job.factors[Side];
    const uint32_t sharer = index / own.slots;
    const FastJob::Place place = job.place_of(index % own.slots, Side, own.lines());
    const Piece piece = job.piece(place.index);
    const int64_t lines = lines_of(piece.product, Side), terms = piece.product.terms;
    if (place.line >= lines || piece.product.rows == 0) return;

    const uint32_t quarter = block.thread() % 4, span = 1 << own.span_bits;
    const uint32_t member = block.thread() / 4 & (span - 1);
    // A launch has fewer than 2^31 lines and panels.
    const uint32_t line = place.line + (block.thread() / 4 >> own.span_bits) * 2;
    const uint32_t first_panel = piece.first_panel[Side] + line / Panel::kLines * job.pitch();
    const uint32_t own_line = piece.first_line[Side] + line;
    const int held = line < lines ? lesser(lines - line, 2) : 0;
    PairSource source(factor(piece.product, Side), terms, quarter);
    source.point_at(factor(piece.product, Side), line, lines, terms, quarter);

    LinePair pair;
    int quanta[2], largest[] = {fast::kNoQuantum, fast::kNoQuantum};
    const auto measure = [&](int segment) {
      LoadedPair loaded;
      loaded.load(source, segment, {to.panels && own.is_final, true});
      pair.take(loaded), pair.measure(block, quanta);
      if (to.quanta && segment < source.segments && int(quarter) < held) {
        to.quanta[uint64_t(first_panel + segment) * Panel::kLines +
                  opaque(own_line) % Panel::kLines + quarter] =
            quarter == 0 ? quanta[0] : quanta[1];
      }
    };
    const auto note = [&](int first, int second) {
      largest[0] = fast::larger(largest[0], first), largest[1] = fast::larger(largest[1], second);
    };

    const bool measures = own.source == Job::kMeasured;
    const int stride = own.sharers * span;
    int first = sharer * span;  // of the block's segments in a round
    if (measures) {
      EXACT_KEEP_LOOP
      for (; first < source.segments; first += stride)
        measure(first + member), note(quanta[0], quanta[1]);
    } else {
      if (first < source.segments) first += ((source.segments - 1 - first) / stride + 1) * stride;
      const bool is_given = own.source == Job::kGiven;
      const int32_t* known = (is_given ? to.largest : own.partial) + own_line;
      const uint32_t count = held == 0 ? 0 : is_given ? 1 : own.sharers;
#pragma unroll 4
      for (uint32_t i = 4 * member + quarter; i < count; i += 4 * span)
        note(known[i * own.all_lines], known[i * own.all_lines + held - 1]);
    }
    for (uint32_t bit = measures ? 2 : 0; bit < 2 + own.span_bits; ++bit) {
      uint32_t other[] = {uint32_t(largest[0]), uint32_t(largest[1])};
      block.exchange(other, bit);
      note(other[0], other[1]);
    }
    if (member == 0 && int(quarter) < held && own.source != Job::kGiven &&
        (!own.is_final || sharer == 0)) {
      int32_t* known = own.is_final ? to.largest : own.partial + sharer * own.all_lines;
      known[own_line + quarter] = quarter == 0 ? largest[0] : largest[1];
    }
    if (!own.is_final || !(to.panels || (to.quanta && own.source == Job::kGiven))) return;

    // The second sweep goes backwards, so it starts on what the first has left in registers.
    EXACT_KEEP_LOOP
    for (bool is_held = measures; (first -= stride) >= 0; is_held = false) {
      const int segment = first + member;
      if (!is_held) measure(segment);
      char* panel = to.panels + uint64_t(first_panel + segment) * Panel::kBytes;
      EXACT_UNROLL
      for (int i = 0; i < 2; ++i) {
        if (!to.panels || segment >= source.segments || i >= held) continue;
        // What depends only on the line is worked out anew, as there are no registers for it.
        const fast::Rounder rounder(quanta[i], opaque(largest[i]));
        const uint32_t in_panel = opaque(own_line) % Panel::kLines + i;
        const uint32_t at = Side == 0 ? in_panel : Panel::place_of_column(in_panel);
        EXACT_UNROLL
        for (int chunk = 0; chunk < kChunksOfThread; ++chunk) {
          store_chunk(panel + Panel::offset(at, quarter + 4 * chunk),
                      pair.rounded(i, chunk, rounder));
        }
      }
    }
  }

  static EXACT_INLINE void check_offsets(const FastJob& job, uint32_t thread) {
    const Groups& groups = job.groups;
    for (int64_t group = thread; group < groups.count; group += kMostThreads) {
      assert(groups.end(group - 1) <= groups.end(group) && groups.end(group) <= groups.length &&
             "exact_ops: the offsets of a grouped product must ascend within its operand");
    }
  }
};

}  // namespace exact::gpu
