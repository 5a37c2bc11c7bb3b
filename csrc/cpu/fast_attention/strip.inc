// A few rows that have the same keys, with a row in each lane. A row is one query of one head.

#include "integers.inc"

inline constexpr int kStrip = kWidestLanes;

struct Call {
  const AttentionPlan& plan;
  Visibility visibility;
};

// By key and row.
struct alignas(kCacheLine) TileOfScores {
  float of[kTile][kStrip];
};

// Rounded lines, by pair and row.
struct alignas(kCacheLine) StripLines {
  Pair pairs[fast::kLargestHead / 2][kStrip];

  // Returns the quantum.
  float round(int row, const Heads& heads, const char* line) {
    Term spare[fast::kLargestHead];
    Pair own[fast::kLargestHead / 2];
    const int count = padded(heads.size);
    const float quantum = round_line(terms_of(heads, line, spare), count, own);
    for (int p = 0; p < count / 2; ++p) pairs[p][row] = own[p];
    return quantum;
  }

  // With the keys at their own size, and the rows in units of their quanta.
  void multiply_by(const RoundedLines& keys, int slot, int rows, TileOfScores& p) const {
    alignas(kCacheLine) Pair sums[kTile][kStrip];
    multiply(keys.pairs(slot), kTile, pairs[0], rows, kStrip, keys.pitch, sums[0]);
    const int computed = runs_in(rows, kLanes) * kLanes;
    for (int key = 0; key < kTile; ++key) {
      std::fill(sums[key] + computed, sums[key] + kStrip, 0);
#pragma omp simd
      for (int i = 0; i < kStrip; ++i) p.of[key][i] = float(sums[key][i]) * keys.quanta(slot)[key];
    }
  }
};

class Strip {
 public:
  int rows;
  Range tiles;  // that some row may see
  int heads[kStrip], queries[kStrip];
  float to_bits[kStrip], tops[kStrip];

  // Rows go through `sharing` heads, and then through the queries.
  void start(const Call& all, const Sequence& sequence, int first_head, int sharing, Range own) {
    const Attention& call = all.plan.call;
    all_ = &all, sequence_ = sequence, rows = own.count;
    tiles = call.keys_seen_by(sequence, own.runs(sharing)).runs(kTile);
    plain_tiles_ = tiles, masks_ = 0;
    for (int i = 0; i < kStrip; ++i) {
      const int row = own.first + std::min(i, rows - 1);
      heads[i] = first_head + row % sharing, queries[i] = row / sharing;
      seen_[i] = call.keys_seen_by(sequence, {queries[i], 1});
      plain_tiles_ = plain_tiles_.within(seen_[i].whole_runs(kTile));
      to_bits[i] =
          fast::scale_in_bits(call.scale) * lines_.round(i, call.queries, line(call.queries, i));
      tops[i] = -INFINITY;
      if (const Visibility& visibility = all.visibility) {
        const uint8_t* own_flags =
            visibility.of_tiles(visibility.mask_of(sequence.index, heads[i])) +
            queries[i] / kTile * visibility.pitch();
        if (i == 0 || own_flags != flags_[masks_ - 1]) flags_[masks_++] = own_flags;
      }
    }
  }

  char* line(const Heads& all, int row) const {
    return row < rows ? all_->plan.call.queries_of(all, sequence_, heads[row])[queries[row]]
                      : nullptr;
  }

  bool sees(int tile) const {
    return tiles.has(tile) && (!all_->visibility || flags(tile) & Visibility::kShows);
  }

  // Gives a bit for each row in which a key is hidden, unless none is.
  bool score(const RoundedLines& keys, int slot, int tile, TileOfScores& z,
             uint16_t (&hidden)[kTile]) const {
    const Attention& call = all_->plan.call;
    lines_.multiply_by(keys, slot, rows, z);
    const bool reads_mask = all_->visibility && flags(tile) & Visibility::kIsMixed;
    for (int key = 0; !reads_mask && key < kTile; ++key) {
#pragma omp simd
      for (int i = 0; i < kStrip; ++i) z.of[key][i] *= to_bits[i];
    }
    if (!reads_mask && plain_tiles_.has(tile)) return false;
    std::fill_n(hidden, kTile, 0);
    for (int i = 0; i < rows; ++i) {
      const Matrix mask = call.mask.of(sequence_.index, heads[i]);
      for (int own = 0, key = tile * kTile; own < kTile; ++own, ++key) {
        const float added = !seen_[i].has(key) ? -INFINITY
                            : reads_mask       ? call.added_to_score(mask, queries[i], key)
                                               : 0;
        float& score = z.of[own][i];
        if (added == -INFINITY) {
          score = -INFINITY, hidden[own] |= 1 << i;
        } else if (reads_mask) {
          score = libm::fma(score, to_bits[i], fast::mask_in_bits(added));
        }
      }
    }
    return true;
  }

  // Calls visit(key, row) for the weights that dropout takes.
  template <class Visitor>
  void each_dropped(int tile, Visitor visit) const {
    const Attention& call = all_->plan.call;
    for (int i = 0; call.dropout.is_on() && i < rows; ++i) {
      const int64_t row = call.row_of(sequence_.index, heads[i], queries[i]);
      for (int key = 0; key < kTile; key += 2) {
        const uint32_t drops = call.dropout.drops_of_pair(row, tile * kTile + key);
        if (drops & 1) visit(key, i);
        if (drops & 2) visit(key + 1, i);
      }
    }
  }

  // Fills `scores`, from the first tile on, and finds `tops`. slot_of(tile) readies its keys.
  template <class SlotOf>
  void score_all(const RoundedLines& keys, SlotOf slot_of, TileOfScores* scores) {
    for (int tile = tiles.first; tile < tiles.end(); ++tile) {
      if (!sees(tile)) continue;
      TileOfScores& z = scores[tile - tiles.first];
      uint16_t hidden[kTile];
      score(keys, slot_of(tile), tile, z, hidden);
      for (int key = 0; key < kTile; ++key) {
#pragma omp simd
        for (int i = 0; i < kStrip; ++i) tops[i] = larger_or_nan(tops[i], z.of[key][i]);
      }
    }
    for (float& top : tops) {
      fast::Tops own;
      own.raise(top), top = own.score;
    }
  }

  // Turns a tile's scores into weights, and adds them up.
  void weigh(TileOfScores& z, int64_t (&totals)[kStrip]) const {
    uint32_t sums[kStrip] = {};
    for (int key = 0; key < kTile; ++key) {
#pragma omp simd
      for (int i = 0; i < kStrip; ++i)
        sums[i] += fast::biased_weight(z.of[key][i] = fast::weight_of(z.of[key][i], tops[i]));
    }
    for (int i = 0; i < kStrip; ++i) totals[i] += sums[i] - kTile * fast::kWeightBits;
  }

 private:
  uint32_t flags(int tile) const {
    uint32_t all = 0;
    for (int i = 0; i < masks_; ++i) all |= flags_[i][tile];
    return all;
  }

  StripLines lines_;
  const Call* all_;
  Sequence sequence_;
  Range seen_[kStrip], plain_tiles_;
  const uint8_t* flags_[kStrip];  // the rows of Visibility's tiles that its rows lie in
  int masks_;
};

// Calls visit(index, own) for each index, where each thread has its `Own`.
template <class Own, class Visitor>
void take_turns(ParallelFor parallel_for, int threads, int64_t count, Visitor visit) {
  std::atomic<int64_t> next = 0;
  in_parallel(parallel_for, lesser(threads, count), 1, [&](int64_t, int64_t) {
    const auto own = std::unique_ptr<Own>(new Own);
    for (int64_t index; (index = next.fetch_add(1)) < count;) visit(index, *own);
  });
}
