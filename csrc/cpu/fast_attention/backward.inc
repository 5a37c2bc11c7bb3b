// Fast attention's backward pass, for one head of one sequence.

class Backward {
 public:
  static int sharing(const Attention&) { return 1; }

  void run(const Call& all, int sequence, int head, ParallelFor parallel_for, int threads) {
    const AttentionPlan& plan = all.plan;
    all_ = &all, sequence_ = plan.call.sequence(sequence), head_ = head;
    const int down = runs_in(sequence_.queries, kTile), across = runs_in(sequence_.keys, kTile);
    const int size = plan.call.keys.size, value_size = plan.call.values.size;
    keys_.make_room(across, size), values_.make_room(across, value_size);
    key_columns_.make_room(across, size);
    query_columns_.make_room(down, size), gradient_columns_.make_room(down, value_size);
    strips_.with_room(down * kStrips);
    of_queries_.with_room(int64_t(down) * kTile * key_columns_.pitch);

    const auto each = [&](int count, auto visit) {
      take_turns<Work>(parallel_for, threads, count, visit);
    };
    each(across, [&](int tile, Work&) { round_keys(tile); });
    each(down, [&](int index, Work& work) { describe_queries(down - 1 - index, work); });
    // One thread has the keys' tiles in order, and so can add to the queries' gradients as well.
    const bool by_queries = plan.of_queries || plan.of_scores,
               by_keys = plan.of_keys || plan.of_values;
    const bool is_one_pass = threads == 1 && by_keys;
    each(by_keys ? across : 0, [&](int tile, Work& work) {
      std::fill_n(work.of_keys, kTile * query_columns_.pitch, 0);
      std::fill_n(work.of_values, kTile * gradient_columns_.pitch, 0);
      for (int other = 0; other < down; ++other)
        add_tile(other, tile, is_one_pass && by_queries, &work);
      store(plan.of_keys, tile, work.of_keys, plan.call.scale);
      store(plan.of_values, tile, work.of_values, 1 / plan.call.dropout.share);
    });
    each(by_queries ? down : 0, [&](int index, Work&) {
      const int tile = down - 1 - index;
      for (int other = 0; !is_one_pass && other < across; ++other)
        add_tile(tile, other, true, nullptr);
      store(plan.of_queries, tile, sums_of_queries(tile), plan.call.scale);
    });
  }

 private:
  static constexpr int kStrips = kTile / kStrip;

  struct Work {
    Buffer<TileOfScores> scores;
    float of_keys[kTile * fast::kLargestHead], of_values[kTile * fast::kLargestHead];
  };

  struct DescribedStrip {
    Strip strip;
    StripLines gradients;
    float inverse_totals[kStrip], of_gradients[kStrip], along_results[kStrip];
  };

  float* sums_of_queries(int tile) const {
    return of_queries_.data() + int64_t(tile) * kTile * key_columns_.pitch;
  }

  void round_keys(int tile) {
    const Attention& call = all_->plan.call;
    const Range seen = call.keys_seen_by(sequence_, {0, sequence_.queries});
    const Tokens keys = call.keys_of(call.keys, sequence_, head_);
    keys_.round(tile, call.keys, keys, tile, seen);
    values_.round(tile, call.values, call.keys_of(call.values, sequence_, head_), tile, seen);
    const Visibility& visibility = all_->visibility;
    key_columns_.round(tile, call.keys, keys, [&](int key) {
      return seen.has(key) &&
             (!visibility || visibility.is_shown(visibility.mask_of(sequence_.index, head_), key));
    });
  }

  void describe_queries(int tile, Work& work) {
    const AttentionPlan& plan = all_->plan;
    const Attention& call = plan.call;
    const auto exists = [&](int query) { return query < sequence_.queries; };
    query_columns_.round(tile, call.queries, call.queries_of(call.queries, sequence_, head_),
                         exists);
    gradient_columns_.round(tile, plan.gradient, call.queries_of(plan.gradient, sequence_, head_),
                            exists);
    std::fill_n(sums_of_queries(tile), kTile * key_columns_.pitch, 0);
    for (int index = tile * kStrips; index < (tile + 1) * kStrips && exists(index * kStrip);
         ++index) {
      DescribedStrip& own = strips_.data()[index];
      Strip& strip = own.strip;
      strip.start(*all_, sequence_, head_, 1,
                  Range{index * kStrip, kStrip}.within({0, sequence_.queries}));
      TileOfScores* scores = work.scores.with_room(runs_in(sequence_.keys, kTile));
      strip.score_all(keys_, [](int other) { return other; }, scores);
      int64_t totals[kStrip] = {};
      for (int other = strip.tiles.first; other < strip.tiles.end(); ++other) {
        if (strip.sees(other)) strip.weigh(scores[other - strip.tiles.first], totals);
      }
      StripLines results;
      for (int i = 0; i < kStrip; ++i) {
        const float quantum = own.gradients.round(i, plan.gradient, strip.line(plan.gradient, i));
        const float of_result = results.round(i, plan.result, strip.line(plan.result, i));
        int64_t product = 0;
        for (int p = 0; p < values_.pitch; ++p) {
          const int32_t a = own.gradients.pairs[p][i], b = results.pairs[p][i];
          product += int64_t(int16_t(a)) * int16_t(b) + int64_t(a >> 16) * (b >> 16);
        }
        fast::QueryFacts facts{};
        facts.of_gradient = own.of_gradients[i] = quantum / call.dropout.share;
        facts.describe({strip.tops[i]}, totals[i]);
        own.inverse_totals[i] = facts.inverse_total;
        own.along_results[i] = float(product) * of_result * quantum;
      }
    }
  }

  // Both by key and query.
  struct alignas(kCacheLine) Entries {
    Term probabilities[kTile][kTile], gradients[kTile][kTile];
  };

  void fill(const DescribedStrip& own, int tile, int first, Entries& entries,
            bool stores_scores) const {
    const Strip& strip = own.strip;
    TileOfScores z, p;
    uint16_t hidden[kTile];
    const bool hides = strip.score(keys_, tile, tile, z, hidden);
    own.gradients.multiply_by(values_, tile, strip.rows, p);
    uint16_t dropped[kTile] = {};
    strip.each_dropped(tile,
                       [&](int key, int row) { p.of[key][row] = 0, dropped[key] |= 1 << row; });
    for (int key = 0; key < kTile; ++key) {
      const uint32_t absent = (hides ? hidden[key] : 0) | ~0u << strip.rows;
      const uint32_t unused = absent | dropped[key];
#pragma omp simd
      for (int i = 0; i < kStrip; ++i) {
        const fast::QueryFacts facts{
            0, strip.tops[i], own.inverse_totals[i], own.of_gradients[i], own.along_results[i], 0};
        const float probability = facts.probability(z.of[key][i]);
        const float gradient = facts.gradient_of_score(probability, p.of[key][i]);
        p.of[key][i] = absent >> i & 1 ? 0 : gradient;
        entries.gradients[key][first + i] = round_upper_half(p.of[key][i]) >> 16;
        entries.probabilities[key][first + i] =
            round_upper_half(unused >> i & 1 ? 0 : probability) >> 16;
      }
    }
    for (int i = 0; stores_scores && i < strip.rows; ++i) {
      float* to = reinterpret_cast<float*>(strip.line(all_->plan.of_scores, i)) + tile * kTile;
      for (int key = 0; key < lesser(kTile, sequence_.keys - tile * kTile); ++key)
        to[key] = narrow<float>(p.of[key][i]);
    }
  }

  // To the queries' gradients, and with `work` to the keys' and the values'.
  void add_tile(int of_queries, int of_keys, bool by_queries, Work* work) const {
    const AttentionPlan& plan = all_->plan;
    const int queries = lesser(kTile, sequence_.queries - of_queries * kTile);
    const DescribedStrip* strips = strips_.data() + of_queries * kStrips;
    const auto sees = [&](int i) { return i * kStrip < queries && strips[i].strip.sees(of_keys); };
    int seeing = 0;
    for (int i = 0; i < kStrips; ++i) seeing += sees(i);
    if (seeing == 0) return;
    Entries entries;
    if (seeing < kStrips) entries = {};
    for (int i = 0; i < kStrips; ++i) {
      if (sees(i)) fill(strips[i], of_keys, i * kStrip, entries, by_queries && plan.of_scores);
    }
    alignas(kCacheLine) Pair pairs[kTile * kTile / 2];
    float quanta[kTile];
    if (by_queries && plan.of_queries) {
      round_columns(entries.gradients[0], kTile, pairs, quanta);
      key_columns_.add_products(of_keys, {pairs, 1, kTile}, quanta, queries,
                                sums_of_queries(of_queries));
    }
    const auto add_by_keys = [&](const Term(&rows)[kTile][kTile], const RoundedColumns& columns,
                                 float* sums) {
      for (int key = 0; key < kTile; ++key)
        quanta[key] = round_line(rows[key], kTile, pairs + key * kTile / 2);
      columns.add_products(of_queries, {pairs, kTile / 2, 1}, quanta, kTile, sums);
    };
    if (work && plan.of_keys) add_by_keys(entries.gradients, query_columns_, work->of_keys);
    if (work && plan.of_values)
      add_by_keys(entries.probabilities, gradient_columns_, work->of_values);
  }

  void store(const Heads& out, int tile, const float* sums, float factor) const {
    if (!out) return;
    const Matrix matrix = out.of(sequence_.index, head_);
    for (int i = 0; i < lesser(kTile, out.lines - tile * kTile); ++i, sums += padded(out.size)) {
      BFloat16* to = reinterpret_cast<BFloat16*>(matrix.at(tile * kTile + i, 0));
      for (int j = 0; j < out.size; ++j)
        to[j] = narrow<BFloat16>(fast::finished_gradient(sums[j], factor));
    }
  }

  RoundedLines keys_, values_;
  RoundedColumns key_columns_, query_columns_, gradient_columns_;
  Buffer<DescribedStrip> strips_;
  Buffer<float> of_queries_;
  const Call* all_;
  Sequence sequence_;
  int head_;
};
