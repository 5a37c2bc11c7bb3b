// Fast attention's forward pass. One walk finds each query's tops. Then there is one for each
// `Sheets` sheets of values, whose three sums take most of a thread's registers.
#pragma once

#include "strip.h"

namespace exact::gpu {

template <class Unit, bool IsGeneral, int Sheets>
struct FastForward {
  using Job = FastAttentionJob;
  static constexpr int kRegisters = IsGeneral || Sheets > 1 ? 255 : 168;
  static constexpr Occupancy kOccupancy = Unit::occupancy(kRegisters);
  static constexpr int kMostThreads = kOccupancy.groups * kGroupThreads,
                       kLeastBlocks = kOccupancy.blocks;
  static constexpr bool kOwnsKeys = false;

  // A key adds less than 2^16 to each sum.
  static constexpr int kTilesInInt32 = 512;

  static int held_bytes(const Job& job) { return job.queries.bytes; }
  static int stage_bytes(const Job& job) {
    return job.keys.bytes + Sheets * Sheet::kBytes + sizeof(ValueFacts) / 2;
  }

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    QueryStrip<Unit, Block, IsGeneral> strip(job, block);
    if (!strip.exists()) return;
    strip.start(strip.unit.hold(Spans<1>{{strip.own_sheets(job.queries)}})[0]);
    find_tops(strip);
    EXACT_KEEP_LOOP
    for (int sheet = 0; sheet < job.value_sheets(); sheet += Sheets) weigh(strip, sheet);
  }

 private:
  struct alignas(8) Pair {
    float of[2];
  };

  template <class Own>
  static EXACT_INLINE Pair pair_at(const Own& strip, const char* floats, int i) {
    return reinterpret_cast<const Pair*>(floats)[strip.column(i) / 2];
  }

  template <class Own>
  static EXACT_INLINE void find_tops(Own& strip) {
    const Span facts = strip.first_of(strip.job.value_facts, true);
    const auto spans_of = [&](int tile) EXACT_LAMBDA {
      return Spans<2>{
          {strip.nth(strip.keys, tile), {strip.nth(facts, tile).data, facts.bytes / 2}}};
    };
    strip.unit.each_tile(strip, spans_of, [&](int tile, const Spans<2>& spans) EXACT_LAMBDA {
      Products z;
      strip.find_scores(z, tile, spans[0]);
      strip.raise_tops(z);
      float heights[2] = {-INFINITY, -INFINITY};
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) {
        const int which = row_in_thread(i);
        const float exponent = pair_at(strip, spans[1], i & ~3).of[i % 2];
        heights[which] = fast::larger_number(
            heights[which], fast::height_of(z[i], strip.tops[which].score, exponent));
      }
      strip.tops[0].add_height(heights[0]), strip.tops[1].add_height(heights[1]);
    });
    for (fast::Tops& own : strip.tops) merge_in_quads(strip.block, own);
  }

  static EXACT_INLINE int element_of(int word, int byte) {
    return word / 2 * 8 + byte / 2 * 4 + word % 2 * 2 + byte % 2;
  }

  static EXACT_INLINE void drop(uint32_t (&digits)[3][8], uint32_t elements) {
    EXACT_UNROLL
    for (int word = 0; word < 8; ++word) {
      uint32_t bytes = 0;
      EXACT_UNROLL
      for (int byte = 0; byte < 4; ++byte)
        bytes |= (elements >> element_of(word, byte) & 1) << 8 * byte;
      EXACT_UNROLL
      for (auto& own : digits) own[word] &= ~(bytes * 0xff);
    }
  }

  static EXACT_INLINE int64_t whole(const DigitSums& sums, int i) {
    return fast::sum_of_digits(sums[0][i], sums[1][i], sums[2][i]);
  }

  template <class Own>
  static EXACT_INLINE void weigh(Own& strip, int sheet) {
    const Job& job = strip.job;
    const Span facts = strip.first_of(job.value_facts, true);
    const Span values = strip.first_of(job.values, true);
    const auto spans_of = [&](int tile) EXACT_LAMBDA {
      return Spans<3>{
          {strip.nth(strip.keys, tile),
           {strip.nth(values, tile).data + sheet * Sheet::kBytes, Sheets * Sheet::kBytes},
           {strip.nth(facts, tile).data + facts.bytes / 2, facts.bytes / 2}}};
    };
    const float units[2] = {power_of_two<float>(-strip.tops[0].exponent()),
                            power_of_two<float>(-strip.tops[1].exponent())};
    RowTotals totals;
    DigitSums sums[Sheets] = {};
    volatile int64_t carried[Sheets][32];  // rarely needed, so in memory
    int added = 0;
    strip.unit.each_tile(strip, spans_of, [&](int tile, const Spans<3>& spans) EXACT_LAMBDA {
      if (added != 0 && added % kTilesInInt32 == 0) {
        EXACT_UNROLL
        for (int i = 0; i < 32 * Sheets; ++i) {
          DigitSums& own = sums[i / 32];
          volatile int64_t& to = carried[i / 32][i % 32];
          to = whole(own, i % 32) + (added > kTilesInInt32 ? to : 0);
          own[0][i % 32] = own[1][i % 32] = own[2][i % 32] = 0;
        }
      }
      ++added;
      const uint32_t dropped = strip.dropped(tile);
      Products z;
      strip.find_scores(z, tile, spans[0]);
      uint32_t digits[3][8];
      EXACT_UNROLL
      for (int word = 0; word < 8; ++word) {
        uint32_t numbers[4], own[3];
        EXACT_UNROLL
        for (int byte = 0; byte < 4; ++byte) {
          const int i = element_of(word, byte);
          const float weight = strip.weight(z, i);
          const float power = pair_at(strip, spans[2], i & ~3).of[i % 2];
          totals.add(i, weight);
          numbers[byte] = fast::biased_weight(weight, power, units[word % 2]);
        }
        split_digits(numbers, own);
        EXACT_UNROLL
        for (int k = 0; k < 3; ++k) digits[k][word] = own[k];
      }
      if (dropped) drop(digits, dropped);
      EXACT_UNROLL
      for (int k = 0; k < Sheets; ++k)
        strip.unit.weigh(sums[k], digits, spans[1] + k * Sheet::kBytes);
      totals.end_tile();
      strip.unit.finish(sums, digits);
    });
    for (auto& own : totals.all) merge_in_quads(strip.block, own);
    const fast::Quotient quotients[2] = {
        {strip.tops[0], totals.all[0].value, job.call.dropout.share},
        {strip.tops[1], totals.all[1].value, job.call.dropout.share}};
    const auto store = [&](auto has_carried) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int k = 0; k < Sheets; ++k) {
        strip.store(job.result, (sheet + k) * Sheet::kSide, [&](int i) EXACT_LAMBDA {
          return quotients[row_in_thread(i)].of(whole(sums[k], i) +
                                                (decltype(has_carried)::value ? carried[k][i] : 0));
        });
      }
    };
    added > kTilesInInt32 ? store(std::true_type{}) : store(std::false_type{});
  }
};

}  // namespace exact::gpu
