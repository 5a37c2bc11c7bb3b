// Fast attention's backward pass: one kernel by queries, and then one by keys. Each adds its
// segments in order, for `Sheets` sheets of the gradients at a time.
#pragma once

#include "strip.h"

namespace exact::gpu {

// A tile of probabilities or of the scores' gradients, with each row rounded as one segment.
struct RoundedTile {
  uint32_t words[16];  // word i has elements 2 i and 2 i + 1
  float quanta[2];

  EXACT_INLINE void set(int i, float low, float high) {
    words[i / 2] = narrow_pair<BFloat16>(low, high);
  }

  EXACT_INLINE void clear(uint32_t elements) {
    if (elements == 0) return;
    EXACT_UNROLL
    for (int i = 0; i < 32; ++i) words[i / 2] &= elements >> i & 1 ? 0xffff0000 >> i % 2 * 16 : ~0u;
  }

  template <class Block>
  EXACT_INLINE void round(const Block& block) {
    EXACT_UNROLL
    for (int which = 0; which < 2; ++which) {
      const auto each_word = [&](auto visit) EXACT_LAMBDA {
        EXACT_UNROLL
        for (int i = 0; i < 8; ++i) visit(words[2 * i + which]);
      };
      const fast::LineRounder rounder = rounder_of(block, each_word);
      each_word([&](uint32_t& word) EXACT_LAMBDA { word = rounder.both<true>(word); });
      quanta[which] = rounder.quantum;
    }
  }

  // Adds its products with up to `Sheets` sheets of columns.
  template <int Sheets, class Unit>
  EXACT_INLINE void add_to(Products (&sums)[Sheets], Unit& unit, const Span& columns) {
    Products p[Sheets];
    EXACT_UNROLL
    for (int sheet = 0; sheet < Sheets; ++sheet) {
      // One that does not exist gives sums that are not stored.
      const uint32_t offset = sheet * Sheet::kBytes;
      unit.multiply(p[sheet], words, columns.data + (offset < columns.bytes ? offset : 0));
    }
    unit.finish(p, words);
    EXACT_UNROLL
    for (int i = 0; i < 32 * Sheets; ++i) {
      float& sum = sums[i / 32][i % 32];
      sum = libm::fma(p[i / 32][i % 32], quanta[row_in_thread(i)], sum);
    }
  }
};

// Some sheets of a tile's record. There are none of a gradient that is not wanted.
template <int Sheets>
EXACT_INLINE Span some_sheets(Span record, int first) {
  const Range own = Range{first, Sheets}.within({0, int(record.bytes / Sheet::kBytes)});
  return {record.data + first * Sheet::kBytes, uint32_t(own.count * Sheet::kBytes)};
}

template <class Own, int Sheets>
EXACT_INLINE void store_gradient(const Own& strip, const Products (&sums)[Sheets], const Heads& out,
                                 int first, float factor) {
  EXACT_UNROLL
  for (int sheet = 0; sheet < Sheets; ++sheet) {
    if (!out) break;
    strip.store(out, (first + sheet) * Sheet::kSide, [&](int i) EXACT_LAMBDA {
      return fast::finished_gradient(sums[sheet][i], factor);
    });
  }
}

// Also finds each query's top and total, for the kernel by keys.
template <class Unit, bool IsGeneral, int Sheets>
struct FastQueryGradients {
  using Job = FastAttentionJob;
  static constexpr int kRegisters = IsGeneral && Sheets > 1 ? 224 : 168;
  static constexpr Occupancy kOccupancy = Unit::occupancy(kRegisters);
  static constexpr int kMostThreads = kOccupancy.groups * kGroupThreads,
                       kLeastBlocks = kOccupancy.blocks;
  static constexpr bool kOwnsKeys = false;

  static int held_bytes(const Job& job) { return job.queries.bytes + job.gradients.bytes; }
  static int stage_bytes(const Job& job) {
    return job.keys.bytes + job.values.bytes + Sheets * Sheet::kBytes;
  }

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    QueryStrip<Unit, Block, IsGeneral> strip(job, block);
    if (!strip.exists()) return;
    const Spans<2> held =
        strip.unit.hold(Spans<2>{{strip.own_sheets(job.queries), strip.own_sheets(job.gradients)}});
    strip.start(held[0]);
    fast::QueryFacts facts[2];
    describe_queries(strip, facts);
    const int sheets = job.of_queries ? job.sheets() : bool(job.of_scores);
    EXACT_KEEP_LOOP
    for (int first = 0; first < sheets; first += Sheets) add_segments(strip, facts, held[1], first);
  }

 private:
  template <class Own>
  static EXACT_INLINE void describe_queries(Own& strip, fast::QueryFacts (&facts)[2]) {
    const auto spans_of = [&](int tile)
                              EXACT_LAMBDA { return Spans<1>{{strip.nth(strip.keys, tile)}}; };
    strip.unit.each_tile(strip, spans_of, [&](int tile, const Spans<1>& spans) EXACT_LAMBDA {
      Products z;
      strip.find_scores(z, tile, spans[0]);
      strip.raise_tops(z);
    });
    for (fast::Tops& own : strip.tops) merge_in_quads(strip.block, own);
    RowTotals totals;
    strip.unit.each_tile(strip, spans_of, [&](int tile, const Spans<1>& spans) EXACT_LAMBDA {
      Products z;
      strip.find_scores(z, tile, spans[0]);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) totals.add(i, strip.weight(z, i));
      totals.end_tile();
    });
    EXACT_UNROLL
    for (int which = 0; which < 2; ++which) {
      merge_in_quads(strip.block, totals.all[which]);
      const bool exists = strip.tile() * Sheet::kSide < strip.lines();
      fast::QueryFacts& own = facts[which] = {};
      if (exists) {
        own.of_gradient = strip.facts(which).of_gradient;
        own.along_result = strip.facts(which).along_result;
      }
      own.describe(strip.tops[which], totals.all[which].value);
      if (exists && strip.column(0) == 0)
        strip.facts(which).top = own.top, strip.facts(which).inverse_total = own.inverse_total;
    }
  }

  template <class Own>
  static EXACT_INLINE void add_segments(Own& strip, const fast::QueryFacts (&facts)[2],
                                        const char* gradients, int first) {
    const Job& job = strip.job;
    const Span values = strip.first_of(job.values, true);
    const Span columns = strip.first_of(job.key_columns, true);
    const auto spans_of = [&](int tile) EXACT_LAMBDA {
      return Spans<3>{{strip.nth(strip.keys, tile), strip.nth(values, tile),
                       some_sheets<Sheets>(strip.nth(columns, tile), first)}};
    };
    Products sums[Sheets] = {};
    strip.unit.each_tile(strip, spans_of, [&](int tile, const Spans<3>& spans) EXACT_LAMBDA {
      const uint32_t dropped = strip.dropped(tile);
      Products z, p;
      strip.unit.multiply(z, strip.queries, spans[0], job.sheets());
      strip.unit.multiply(p, gradients, spans[1], job.value_sheets());
      strip.unit.finish(z, p);
      const uint32_t hidden = strip.to_scores(z, tile);
      if (dropped) replace(p, dropped, 0);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        const fast::QueryFacts& own = facts[row_in_thread(i)];
        p[i] = own.gradient_of_score(own.probability(z[i]), p[i]);
      }
      if (IsGeneral && job.of_scores && first == 0) store_scores(strip, p, hidden, tile);
      RoundedTile own;
      EXACT_UNROLL
      for (int i = 0; i < 32; i += 2) own.set(i, p[i], p[i + 1]);
      own.clear(hidden), own.round(strip.block);
      // For a mask's gradient alone there are no columns, and the keys stand in for them.
      own.add_to(sums, strip.unit, {job.of_queries ? spans[2] : spans[0], spans.of[2].bytes});
    });
    store_gradient(strip, sums, job.of_queries, first, job.call.scale);
  }

  template <class Own>
  static EXACT_INLINE void store_scores(const Own& strip, const Products& p, uint32_t hidden,
                                        int tile) {
    const Matrix out = strip.job.of_scores.of(strip.sequence.index, strip.head);
    EXACT_UNROLL
    for (int which = 0; which < 2; ++which) {
      if (strip.line(which) >= strip.lines()) continue;
      float* to = reinterpret_cast<float*>(out.at(opaque(strip.line(which)), tile * Sheet::kSide));
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        if (row_in_thread(i) == which && !(hidden >> i & 1))
          to[strip.column(i)] = narrow<float>(p[i]);
      }
    }
  }
};

template <class Unit, bool IsGeneral, int Sheets>
struct FastKeyGradients {
  using Job = FastAttentionJob;
  static constexpr int kRegisters = IsGeneral || Sheets > 1 ? 255 : 168;
  static constexpr Occupancy kOccupancy = Unit::occupancy(kRegisters);
  static constexpr int kMostThreads = kOccupancy.groups * kGroupThreads,
                       kLeastBlocks = kOccupancy.blocks;
  static constexpr bool kOwnsKeys = true;

  static int held_bytes(const Job& job) { return job.keys.bytes + job.values.bytes; }
  static int stage_bytes(const Job& job) {
    return job.queries.bytes + job.gradients.bytes + 2 * Sheets * Sheet::kBytes +
           job.query_facts.bytes;
  }

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Strip<Block, true, IsGeneral> strip(job, block, Unit::group_of(block));
    Unit unit(job, block);
    const auto own_sheets = [&](const TileRecords& records) EXACT_LAMBDA {
      return strip.nth(strip.first_of(records, true), strip.first_tile);
    };
    const Spans<2> held = unit.hold(Spans<2>{{own_sheets(job.keys), own_sheets(job.values)}});
    const int sheets =
        larger_of(job.query_columns.bytes, job.gradient_columns.bytes) / Sheet::kBytes;
    // All of these belong to each query head, so one number serves them.
    const int64_t first_record = int64_t(strip.head) * job.queries.tiles +
                                 job.query_tiles.first_of(job.call, strip.sequence.index);
    EXACT_KEEP_LOOP
    for (int first = 0; first < sheets; first += Sheets) {
      const auto spans_of = [&](int tile) EXACT_LAMBDA {
        const auto of = [&](const TileRecords& records) EXACT_LAMBDA {
          return Span{records.data + (first_record + tile) * records.bytes,
                      uint32_t(records.bytes)};
        };
        return Spans<5>{
            {of(job.queries), of(job.gradients), some_sheets<Sheets>(of(job.query_columns), first),
             some_sheets<Sheets>(of(job.gradient_columns), first), of(job.query_facts)}};
      };
      Products of_keys[Sheets] = {}, of_values[Sheets] = {};
      unit.each_tile(strip, spans_of, [&](int tile, const Spans<5>& spans) EXACT_LAMBDA {
        const uint32_t dropped = strip.dropped(tile);
        const auto facts = [&](int i) EXACT_LAMBDA -> const fast::QueryFacts& {
          return reinterpret_cast<const fast::QueryFacts*>(spans[4])[strip.column(i)];
        };
        Products z, p;
        unit.multiply(z, held[0], spans[0], job.sheets());
        unit.multiply(p, held[1], spans[1], job.value_sheets());
        unit.finish(z, p);
        const uint32_t hidden =
            strip.score(z, tile, [&](int i) EXACT_LAMBDA { return facts(i).to_bits; });
        if (dropped) replace(p, dropped, 0);
        RoundedTile probabilities, gradients;
        EXACT_UNROLL
        for (int i = 0; i < 32; i += 2) {
          EXACT_UNROLL
          for (int j = i; j < i + 2; ++j) {
            z[j] = facts(j).probability(z[j]);
            p[j] = facts(j).gradient_of_score(z[j], p[j]);
          }
          probabilities.set(i, z[i], z[i + 1]), gradients.set(i, p[i], p[i + 1]);
        }
        // Behind branches, the sheets take turns with their registers.
        const auto add = [&](RoundedTile& own, Products(&sums)[Sheets], Span columns) EXACT_LAMBDA {
          EXACT_UNROLL
          for (int i = 0; i < Sheets; ++i) {
            if (i * Sheet::kBytes >= int(columns.bytes)) break;
            own.add_to(reinterpret_cast<Products(&)[1]>(sums[i]), unit,
                       {columns.data + i * Sheet::kBytes, Sheet::kBytes});
          }
        };
        gradients.clear(hidden), probabilities.clear(hidden | dropped);
        gradients.round(block), probabilities.round(block);
        add(gradients, of_keys, spans.of[2]), add(probabilities, of_values, spans.of[3]);
      });
      store_gradient(strip, of_keys, job.of_keys, first, job.call.scale);
      store_gradient(strip, of_values, job.of_values, first, 1 / job.call.dropout.share);
    }
  }
};

}  // namespace exact::gpu
