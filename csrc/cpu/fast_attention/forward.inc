// Fast attention's forward pass, for the heads of one sequence that share their keys and values.

// Tiles of values as integers. A tile has their pairs of keys by column, and then those of their
// high digits.
class ValueDigits {
 public:
  void make_room(int tiles, int measured_tiles, int size) {
    pitch = padded(size);
    pairs_.with_room(int64_t(tiles) * kTile * pitch), largest_.with_room(measured_tiles * kTile);
  }

  void measure(int index, const Heads& heads, const Tokens& lines, int tile, Range existing) {
    Term spare[fast::kLargestHead];
    for (int i = 0, key = tile * kTile; i < kTile; ++i, ++key) {
      prefetch_after(key, heads, lines, existing);
      largest_.data()[index * kTile + i] =
          existing.has(key) ? largest_of(terms_of(heads, lines[key], spare), pitch) : 0;
    }
  }

  fast::ValueRounder rounder(int index, int key) const {
    return fast::ValueRounder(largest_.data()[index * kTile + key]);
  }

  void round(int slot, int index, const Heads& heads, const Tokens& lines, int tile,
             Range existing) {
    Term spare[2][fast::kLargestHead];
    for (int i = 0; i < kTile; i += 2) {
      const auto terms = [&](int k) {
        const int key = tile * kTile + i + k;
        prefetch_after(key, heads, lines, existing);
        return terms_of(heads, existing.has(key) ? lines[key] : nullptr, spare[k]);
      };
      const Term *even = terms(0), *odd = terms(1);
      const fast::ValueRounder of_even = rounder(index, i), of_odd = rounder(index, i + 1);
      Pair *whole = pairs(slot) + i / 2 * pitch, *high = whole + kTile / 2 * pitch;
#pragma omp simd
      for (int j = 0; j < pitch; ++j) {
        const uint32_t a = of_even.offset_digits(widened(even[j]));
        const uint32_t b = of_odd.offset_digits(widened(odd[j]));
        whole[j] = ((a - 128) & 0xffff) | (b - 128) << 16;
        high[j] = uint32_t(int32_t(a << 16) >> 8) >> 16 | ((int32_t(b << 16) >> 8) & 0xffff0000);
      }
    }
  }

  Pair* pairs(int slot) const { return pairs_.data() + int64_t(slot) * kTile * pitch; }

  int pitch;

 private:
  Buffer<Pair> pairs_;
  Buffer<int16_t> largest_;
};

class Forward {
 public:
  static int sharing(const Attention& call) { return std::gcd(call.keys.group, call.values.group); }

  void run(const Call& all, int sequence, int head, ParallelFor parallel_for, int threads) {
    const Attention& call = all.plan.call;
    all_ = &all, sequence_ = call.sequence(sequence), head_ = head;
    existing_ = call.keys_seen_by(sequence_, {0, sequence_.queries});
    tiles_ = existing_.runs(kTile);
    lines_[0] = call.keys_of(call.keys, sequence_, head);
    lines_[1] = call.keys_of(call.values, sequence_, head);
    const int rows = sequence_.queries * sharing(call), strips = runs_in(rows, kStrip);
    // A lone strip rounds each tile as it needs it, which keeps that in the cache.
    streams_ = strips == 1 && threads == 1;
    keys_.make_room(streams_ ? 1 : tiles_.count, call.keys.size);
    values_.make_room(streams_ ? 1 : tiles_.count, tiles_.count, call.values.size);
    in_parallel(parallel_for, streams_ ? 0 : tiles_.count, 4, [&](int64_t begin, int64_t end) {
      for (int i = begin; i < end; ++i)
        round_keys(i, tiles_.first + i), measure(tiles_.first + i),
            round_values(i, tiles_.first + i);
    });
    const auto attend_to = [&](int64_t index, Work& work) {
      work.strip.start(all, sequence_, head, sharing(call),
                       Range{int(strips - 1 - index) * kStrip, kStrip}.within({0, rows}));
      attend(work);
    };
    if (threads > 1) return take_turns<Work>(parallel_for, threads, strips, attend_to);
    for (int index = 0; index < strips; ++index) attend_to(index, work_);
  }

 private:
  struct Work {
    Strip strip;
    Buffer<TileOfScores> scores;
    int64_t sums[kStrip * fast::kLargestHead];
  };

  int round_keys(int slot, int tile) {
    keys_.round(slot, all_->plan.call.keys, lines_[0], tile, existing_);
    return slot;
  }
  void measure(int tile) {
    values_.measure(tile - tiles_.first, all_->plan.call.values, lines_[1], tile, existing_);
  }
  int round_values(int slot, int tile) {
    values_.round(slot, tile - tiles_.first, all_->plan.call.values, lines_[1], tile, existing_);
    return slot;
  }

  void attend(Work& work) {
    Strip& strip = work.strip;
    TileOfScores* scores = work.scores.with_room(tiles_.count);
    strip.score_all(
        keys_, [&](int tile) { return streams_ ? round_keys(0, tile) : tile - tiles_.first; },
        scores);
    const auto each_tile = [&](auto visit) {
      for (int tile = strip.tiles.first; tile < strip.tiles.end(); ++tile) {
        if (strip.sees(tile)) visit(tile, scores[tile - strip.tiles.first]);
      }
    };
    float heights[kStrip], units[kStrip];
    std::fill_n(heights, kStrip, -INFINITY);
    each_tile([&](int tile, const TileOfScores& z) {
      if (streams_) measure(tile);
      for (int key = 0; key < kTile; ++key) {
        const float exponent = values_.rounder(tile - tiles_.first, key).exponent;
#pragma omp simd
        for (int i = 0; i < kStrip; ++i) {
          heights[i] = fast::larger_number(heights[i],
                                           fast::height_of(z.of[key][i], strip.tops[i], exponent));
        }
      }
    });
    for (int i = 0; i < kStrip; ++i)
      units[i] = power_of_two<float>(-fast::Tops{strip.tops[i], heights[i]}.exponent());

    int64_t totals[kStrip] = {};
    std::fill_n(work.sums, strip.rows * values_.pitch, 0);
    each_tile([&](int tile, TileOfScores& z) {
      strip.weigh(z, totals);
      strip.each_dropped(tile, [&](int key, int row) { z.of[key][row] = 0; });
      add_values(work, tile, z, units);
    });

    const Heads& out = all_->plan.result;
    for (int i = 0; i < strip.rows; ++i) {
      const fast::Quotient quotient({strip.tops[i], heights[i]}, totals[i],
                                    all_->plan.call.dropout.share);
      BFloat16* to = reinterpret_cast<BFloat16*>(strip.line(out, i));
      for (int j = 0; j < out.size; ++j)
        to[j] = narrow<BFloat16>(quotient.of(work.sums[i * values_.pitch + j]));
    }
  }

  // The two higher digits of a weight multiply whole values, and the lowest their high digits.
  void add_values(Work& work, int tile, const TileOfScores& weights, const float (&units)[kStrip]) {
    const int index = tile - tiles_.first, pitch = values_.pitch, rows = work.strip.rows;
    alignas(kCacheLine) Pair digits[3][kTile / 2][kStrip];  // by falling weight
    for (int key = 0; key < kTile; key += 2) {
      const float of_even = values_.rounder(index, key).power,
                  of_odd = values_.rounder(index, key + 1).power;
#pragma omp simd
      for (int i = 0; i < kStrip; ++i) {
        const uint32_t even = fast::biased_weight(weights.of[key][i], of_even, units[i]);
        const uint32_t odd = fast::biased_weight(weights.of[key + 1][i], of_odd, units[i]);
        digits[0][key / 2][i] = (even >> 16 & 0xff) | (odd & 0xff0000);
        digits[1][key / 2][i] = (even >> 8 & 0xff) | (odd << 8 & 0xff0000);
        digits[2][key / 2][i] = (even & 0xff) | (odd << 16 & 0xff0000);
      }
    }
    const Pair* values = values_.pairs(streams_ ? round_values(0, tile) : index);
    alignas(kCacheLine) Pair high[kStrip * fast::kLargestHead], low[kStrip * fast::kLargestHead];
    multiply({digits[0][0], 1, kStrip}, rows, values, pitch, pitch, kTile / 2, high);
    multiply({digits[1][0], 1, kStrip}, rows, values, pitch, pitch, kTile, low);
#pragma omp simd
    for (int i = 0; i < rows * pitch; ++i) work.sums[i] += int64_t(high[i]) * 256 + low[i];
  }

  Work work_;
  RoundedLines keys_;
  ValueDigits values_;
  const Call* all_;
  Sequence sequence_;
  Tokens lines_[2];
  Range existing_, tiles_;
  int head_;
  bool streams_;
};
