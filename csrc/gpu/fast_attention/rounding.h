// Rounds the operands of fast attention into sheets. Four threads share a line.
#pragma once

#include "job.h"

namespace exact::gpu {

template <int MostSheets>
struct RoundOperands {
  static constexpr int kMostThreads = 4 * Sheet::kSide, kLeastBlocks = MostSheets > 2 ? 2 : 4;

  enum Operand { kQueries, kKeys, kValues, kGradients, kOperands };

  struct Job {
    FastAttentionJob own;
    // Each operand's blocks end here. They go by head, sequence and then share of the tiles.
    uint32_t ends[kOperands], shares[kOperands];
  };

  // A sheet on its way from tokens to columns. The odd pitch spreads a column over the banks.
  struct Memory {
    uint32_t words[Sheet::kSide][Sheet::kSide / 2 + 1];
  };

  template <class Block>
  class Tile;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const FastAttentionJob& own = job.own;
    int operand = 0;
    while (block.index() >= job.ends[operand]) ++operand;
    uint32_t index = block.index() - (operand ? job.ends[operand - 1] : 0);
    const bool is_by_query = operand == kQueries || operand == kGradients;
    const Slots& slots = is_by_query ? own.query_tiles : own.key_tiles;
    const int group = operand == kKeys ? own.keys.group : operand == kValues ? own.values.group : 1;
    // Heads go first, as they are often adjacent in memory.
    const uint32_t heads = own.call.heads / group, shares = job.shares[operand];
    const int head = index % heads * group, share = (index /= heads) % shares;
    const Sequence sequence = own.sequence(slots.sequences.first + index / shares);
    const Range queries{0, sequence.queries};
    const Range tokens = is_by_query ? queries : own.call.keys_seen_by(sequence, queries);
    // The keys' gradients read every tile.
    const Range tiles =
        (own.gradient && !is_by_query ? Range{0, sequence.keys} : tokens).runs(Sheet::kSide);
    EXACT_KEEP_LOOP
    for (int tile = tiles.first + share; tile < tiles.end(); tile += shares) {
      const Tile<Block> work{own,
                             block,
                             sequence,
                             head,
                             tile * Sheet::kSide + int(block.thread() / 4),
                             slots.first_of(own.call, sequence.index) + tile};
      const bool exists = tokens.has(work.token);
      if (operand == kQueries) work.round_queries(exists);
      if (operand == kKeys) work.round_keys(exists);
      if (operand == kValues) work.round_values(exists);
      if (operand == kGradients) work.round_gradients(exists);
    }
  }
};

template <int MostSheets>
template <class Block>
class RoundOperands<MostSheets>::Tile {
 public:
  const FastAttentionJob& job;
  Block block;
  Sequence sequence;
  int head, token;
  uint32_t record;

  EXACT_INLINE void round_queries(bool exists) const {
    Share own = load_query(job.call.queries, exists);
    if (job.query_columns) store_columns(own, job.query_columns, true);
    const float quantum = own.template round<true>(block);
    store_lines(own, job.queries);
    if (quarter() == 0) facts().to_bits = job.to_bits * quantum;
  }

  EXACT_INLINE void round_keys(bool exists) const {
    Share own = load_key(job.call.keys, exists);
    if (job.key_columns) {
      Added<uint32_t> shown{1};
      if (job.visibility) {
        shown.value = job.visibility.is_shown(job.visibility.mask_of(sequence.index, head), token,
                                              quarter(), 4);
        merge_in_quads(block, shown);
      }
      store_columns(own, job.key_columns, shown.value != 0);
    }
    own.template round<false>(block);
    store_lines(own, job.keys);
  }

  EXACT_INLINE void round_values(bool exists) const {
    Share own = load_key(job.call.values, exists);
    if (job.gradient) {
      own.template round<false>(block);
      return store_lines(own, job.values);
    }
    const fast::ValueRounder rounder(own.largest(block));
    if (quarter() == 0) {
      ValueFacts& to = *reinterpret_cast<ValueFacts*>(job.value_facts.at(head, record));
      to.exponents[line()] = rounder.exponent, to.powers[line()] = rounder.power;
    }
    own.each([&](uint32_t& word) EXACT_LAMBDA {
      word = pick_bytes(rounder.offset_digits(fast::low_term(word)),
                        rounder.offset_digits(fast::high_term(word)), 0x5410);
    });
    transposed(own, job.values, [&](Sheet::Chunk(&chunks)[2]) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int i = 0; i < 4; ++i) {
        uint32_t numbers[4], digits[2];
        EXACT_UNROLL
        for (int byte = 0; byte < 4; ++byte)
          numbers[byte] = staged(Sheet::token_of(Sheet::word_of(job.order, quarter(), i), byte));
        split_digits(numbers, digits);
        chunks[0].words[i] = digits[1], chunks[1].words[i] = digits[0] ^ kLowDigitOffsets;
      }
    });
  }

  EXACT_INLINE void round_gradients(bool exists) const {
    Share own = load_query(job.gradient, exists), result = load_query(job.result, exists);
    if (job.gradient_columns) store_columns(own, job.gradient_columns, true);
    const float quantum = own.template round<true>(block);
    store_lines(own, job.gradients);
    result.template round<false>(block);
    Added<float> product;
    EXACT_UNROLL
    for (int i = 0; i < 16 * MostSheets; ++i) {
      product.value = libm::fma(own.chunks[i / 8].widened(i % 8),
                                result.chunks[i / 8].widened(i % 8), product.value);
    }
    merge_in_quads(block, product);
    if (quarter() != 0) return;
    facts().of_gradient = divide(quantum, job.call.dropout.share);
    facts().along_result = product.value * quantum;
  }

 private:
  using Share = LineShare<MostSheets>;

  EXACT_INLINE int line() const { return block.thread() / 4; }
  EXACT_INLINE int quarter() const { return block.thread() % 4; }
  EXACT_INLINE Memory& memory() const { return *reinterpret_cast<Memory*>(block.shared()); }
  EXACT_INLINE fast::QueryFacts& facts() const {
    return reinterpret_cast<fast::QueryFacts*>(job.query_facts.at(head, record))[line()];
  }

  EXACT_INLINE Share load_query(const Heads& all, bool exists) const {
    return Share::of(all, exists ? job.call.queries_of(all, sequence, head)[token] : nullptr,
                     quarter());
  }
  EXACT_INLINE Share load_key(const Heads& all, bool exists) const {
    return Share::of(all, exists ? job.call.keys_of(all, sequence, head)[token] : nullptr,
                     quarter());
  }

  EXACT_INLINE void store(char* sheets, int chunk, const Sheet::Chunk& own) const {
    char* to = sheets + chunk / 2 * Sheet::kBytes +
               Sheet::offset(job.order, line(), chunk % 2 * 4 + quarter());
    *reinterpret_cast<Sheet::Chunk*>(to) = own;
  }

  EXACT_INLINE void store_lines(const Share& own, const TileRecords& records) const {
    char* to = records.at(head, record);
    EXACT_UNROLL
    for (int i = 0; i < 2 * MostSheets; ++i) {
      if (i / 2 * Sheet::kBytes < records.bytes) store(to, i, own.chunks[i]);
    }
  }

  // This thread's column of a token.
  EXACT_INLINE uint32_t staged(int of_token) const {
    return memory().words[of_token][line() / 2] >> line() % 2 * 16 & 0xffff;
  }

  // fill(chunks) makes this thread's two chunks of a column from what is staged.
  template <class Fill>
  EXACT_INLINE void transposed(const Share& own, const TileRecords& records, Fill fill,
                               bool is_kept = true) const {
    char* to = records.at(head, record);
    EXACT_UNROLL
    for (int sheet = 0; sheet < MostSheets; ++sheet) {
      if (sheet * Sheet::kBytes >= records.bytes) break;
      EXACT_UNROLL
      for (int i = 0; i < 8; ++i) {
        memory().words[line()][i / 4 * 16 + quarter() * 4 + i % 4] =
            is_kept ? own.chunks[2 * sheet + i / 4].words[i % 4] : 0;
      }
      block.sync();
      Sheet::Chunk chunks[2];
      fill(chunks);
      store(to, 2 * sheet, chunks[0]), store(to, 2 * sheet + 1, chunks[1]);
      block.sync();
    }
  }

  EXACT_INLINE void store_columns(const Share& own, const TileRecords& records,
                                  bool is_kept) const {
    const auto fill = [&](Sheet::Chunk(&chunks)[2]) EXACT_LAMBDA {
      const auto each_word = [&](auto visit) EXACT_LAMBDA {
        EXACT_UNROLL
        for (int i = 0; i < 8; ++i) visit(chunks[i / 4].words[i % 4]);
      };
      EXACT_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int first = 2 * Sheet::word_of(job.order, i / 4 * 4 + quarter(), i % 4);
        chunks[i / 4].words[i % 4] = fast::zero_unless_finite(staged(first)) |
                                     fast::zero_unless_finite(staged(first + 1)) << 16;
      }
      const fast::LineRounder rounder = rounder_of(block, each_word);
      each_word([&](uint32_t& word) EXACT_LAMBDA { word = rounder.both<false>(word); });
    };
    transposed(own, records, fill, is_kept);
  }
};

}  // namespace exact::gpu
