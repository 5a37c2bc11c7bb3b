// Correctly rounded attention for decoding and for pages. See row_groups.h.
//
// The weighted sums are estimated in float64. A result needs no more if the whole interval gives
// one quotient in the result's dtype.
#pragma once

#include "../../math/rows/attention.h"
#include "../products/piece.h"
#include "key_summary.h"
#include "row_groups.h"

namespace exact::gpu {

template <class T, bool HasWholePacks>
struct RoundedRows {
  using Job = RowGroupJob;
  static constexpr int kThreadBits = 8, kMostThreads = 1 << kThreadBits, kLeastBlocks = 2;
  static constexpr int kRows = 4, kKeysAtOnce = kMostThreads, kKeysOfStart = 256,
                       kMostKeysOfPart = 1 << 30;

  struct alignas(16) Doubles {
    double of[kRows];

    EXACT_INLINE void merge(const Doubles& other) {
      for (int i = 0; i < kRows; ++i) of[i] += other.of[i];
    }
  };

  struct Tops {
    Top of[kRows];

    EXACT_INLINE void merge(const Tops& other) {
      for (int i = 0; i < kRows; ++i) of[i].merge(other.of[i]);
    }
  };

  struct KeySums {
    double sums[kRows] = {};
    KeySummary<T> summary;

    EXACT_INLINE void merge(const KeySums& other) {
      for (int i = 0; i < kRows; ++i) sums[i] += other.sums[i];
      summary.extremes.merge(other.summary.extremes);
    }
  };

  // Of a part. The weighted sums follow, by row, and then each column's largest value.
  struct Record {
    Tops tops;
    Doubles totals;

    EXACT_INLINE double* sums() { return reinterpret_cast<double*>(this + 1); }
  };

  struct Memory {
    KeySums exchanged[kMostThreads];   // the largest value that threads exchange
    const char* values[kMostThreads];  // or keys; null for one that takes no part
    uint8_t is_open[kMostThreads];
    LineScale scales[kRows];
    float totals[kRows];
    Doubles lines[kMostThreads];  // the queries' terms, which may be more, or the weights
  };

  static int record_bytes(const Attention& call) {
    return sizeof(Record) + (kRows + 1) * call.values.size * sizeof(double);
  }
  static int shared_bytes(const Attention& call) {
    return sizeof(Memory) + std::max(call.queries.size + 32 - kMostThreads, 0) * sizeof(Doubles);
  }
  static bool guesses(const Attention&, int64_t) { return false; }

  template <class Block>
  class Part;

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    const Part<Block> part(job, block);
    if (part.group.rows == 0) return;
    if (job.phases & job.kScore) part.score();
    block.sync();
    if (job.phases & job.kWeigh) part.weigh();
    block.sync();
    if (job.phases & job.kFinish) part.finish();
  }
};

// The sum of term(i) over a range, rounded once to float32. Each member gets it.
template <class Members, class Term>
EXACT_INLINE float rounded_sum(const Members& team, Range range, Term term) {
  float result;
  Estimate estimate;
  for (int i = range.first + team.member(); i < range.end(); i += team.size())
    estimate.add(term(i));
  team.merge(estimate);
  if (!team.any(!store_if_settled<float>(estimate, 1, DType::float32, &result))) return result;
  ExactProductSum sum;
  EXACT_KEEP_LOOP
  for (int i = range.first + team.member(); i < range.end(); i += team.size()) sum.add(term(i));
  team.merge(sum);
  if (is_finite(estimate.high)) store_exact(sum, 1, DType::float32, &result);
  return result;
}

template <class T, bool HasWholePacks>
template <class Block>
class RoundedRows<T, HasWholePacks>::Part {
 public:
  const RowGroup group;

  EXACT_INLINE Part(const Job& job, Block block)
      : group(job.group(block.index())),
        job_(job),
        call_(job.call),
        block_(block),
        memory_(*reinterpret_cast<Memory*>(block.shared())),
        thread_(block.thread()) {}

  // Four threads share the terms of four keys, and then each finishes one.
  EXACT_INLINE void score() const {
    const Range own = job_.keys_of_part(group, block_.index());
    const int size = call_.queries.size;
    stage_queries(own.count ? runs_in(size, 4 * kRun) * 4 * kRun : 0);
    const Tokens keys = call_.keys_of(call_.keys, group.sequence, group.first_head);
    const double root_of_size = libm::sqrt(double(size)) * kBoundSlack;
    Range seen[kRows];
    EXACT_UNROLL
    for (int row = 0; row < kRows; ++row)
      seen[row] =
          call_.keys_seen_by(group.sequence, {group.query(row), row < group.rows}).within(own);
    Tops tops;
    EXACT_KEEP_LOOP
    for (int first = own.first; first < own.end(); first += kMostThreads) {
      const int key = first + thread_;
      float added[kRows];
      bool is_seen = false;
      EXACT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        added[row] = seen[row].has(key) ? 0 : -INFINITY;
        if (call_.mask && seen[row].has(key)) {
          added[row] = call_.added_to_score(call_.mask.of(group.sequence.index, group.head(row)),
                                            group.query(row), key);
        }
        is_seen |= added[row] != -INFINITY;
      }
      const char* line = is_seen ? keys[key] : nullptr;
      const KeySums found = multiply_keys(line);
      const LineScale scale = found.summary.scale(root_of_size);
      EXACT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (row >= group.rows || key >= own.end()) break;
        const LineScale other = memory_.scales[row];
        Quick<float> product = Bounded::of(found.sums[row], scale.norm * other.norm,
                                           scale.last_bit + other.last_bit, size)
                                   .template rounded<float>(false);
        if (!product.holds && added[row] != -INFINITY)
          product.value =
              exact_product(&memory_.lines->of[row], line, call_.keys.first.step_stride, size);
        job_.scores_of(block_.index(), row)[key] =
            tops.of[row].score(product.value, call_.scale, added[row]);
      }
    }
    all().merge(tops);
    if (thread_ == 0) own_record().tops = tops;
  }

  // A thread finds one key's weights, and then has four columns of some keys.
  EXACT_INLINE void weigh() const {
    constexpr int kKeys = 32 / sizeof(T);
    const Range own = job_.keys_of_part(group, block_.index());
    const Tokens values = call_.keys_of(call_.values, group.sequence, group.first_head);
    const Tops tops = all_tops();
    const int column = thread_ % width() * 4, step = kMostThreads / width();
    Doubles totals{}, sums[4] = {};
    float largest[4] = {};
    EXACT_KEEP_LOOP
    for (int first = own.first; first < own.end(); first += kMostThreads) {
      const int key = first + thread_;
      bool takes_part = false;
      Doubles weights{};
      EXACT_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (row >= group.rows || key >= own.end()) break;
        float& entry = job_.scores_of(block_.index(), row)[key];
        const float weight = entry = tops.of[row].weight(entry);
        weights.of[row] = weight, takes_part |= !is_absent(weight);
      }
      totals.merge(weights);
      memory_.lines[thread_] = weights;
      memory_.values[thread_] = takes_part ? values[key] : nullptr;
      block_.sync();
      const int count = lesser_of(own.end() - first, kMostThreads);
      EXACT_KEEP_LOOP
      for (int base = thread_ / width(); base < count; base += kKeys * step) {
        Pack<T, 4> packs[kKeys];
        EXACT_UNROLL
        for (int i = 0; i < kKeys; ++i)
          packs[i] = load_terms<T, 4, HasWholePacks>(call_.values, memory_.values[base + i * step],
                                                     column);
        EXACT_UNROLL
        for (int i = 0; i < kKeys; ++i) {
          const Doubles of_key = memory_.lines[base + i * step];
          EXACT_UNROLL
          for (int j = 0; j < 4; ++j) {
            const float value = packs[i].widened(j);
            add_products(sums[j].of, of_key, value);
            largest[j] = libm::fmax(largest[j], libm::fabs(value));
          }
        }
      }
      block_.sync();
    }
    all().merge(totals);
    if (thread_ == 0) own_record().totals = totals;
    EXACT_UNROLL
    for (int row = 0; row <= kRows; ++row) {
      Doubles& to = memory_.lines[thread_];
      EXACT_UNROLL
      for (int j = 0; j < 4; ++j) to.of[j] = row < kRows ? sums[j].of[row % kRows] : largest[j];
      block_.sync();
      for (int j = thread_; j < call_.values.size; j += kMostThreads) {
        double all = 0;
        for (int i = 0; i < step; ++i) {
          const double one = memory_.lines[i * width() + j / 4].of[j % 4];
          all = row < kRows ? all + one : libm::fmax(all, one);
        }
        own_record().sums()[row * call_.values.size + j] = all;
      }
      block_.sync();
    }
  }

  // The blocks of a group's parts share its results.
  EXACT_INLINE void finish() const {
    const int size = call_.values.size, results = group.rows * size, parts = job_.parts;
    const int share = runs_in(runs_in(results, parts), 32) * 32;
    const Range own = Range{int(block_.index() % parts) * share, share}.within({0, results});
    if (own.count == 0) return;
    const int step = kMostThreads / width();
    const double depth = runs_in(runs_in(group.keys.count + 64, parts), step) + 320 + parts;
    const double slack = depth * 0x1p-52;

    Doubles totals{};
    for (int part = thread_; part < parts; part += kMostThreads) totals.merge(record(part).totals);
    all().merge(totals);
    if (thread_ == 0) memory_.lines[0] = totals;
    block_.sync();
    const int of_total = lesser_of(thread_, kRows - 1);
    const double estimate = memory_.lines[0].of[of_total];
    Quick<float> total = round_interval<float>(estimate, estimate * slack);
    settle(int(thread_) < group.rows && !total.holds && estimate == estimate, total.value,
           [](int thread) EXACT_LAMBDA { return Place{thread, -1}; });
    if (thread_ < kRows) memory_.totals[thread_] = total.value == 0 ? 1 : total.value;
    block_.sync();

    EXACT_KEEP_LOOP
    for (int first = own.first; first < own.end(); first += kMostThreads) {
      const auto place_of = [=](int thread) EXACT_LAMBDA {
        const int index = lesser_of(first + thread, own.end() - 1);
        return Place{index / size, index % size};
      };
      const bool exists = first + int(thread_) < own.end();
      const Place at = place_of(thread_);
      double sum = 0, magnitude = 0;
      for (int part = 0; exists && part < parts; ++part) {
        Record& of_part = record(part);
        sum += of_part.sums()[at.row * size + at.column];
        magnitude += of_part.totals.of[at.row] * of_part.sums()[kRows * size + at.column];
      }
      const float divisor = memory_.totals[at.row];
      const auto result = [&](float weighted)
                              EXACT_LAMBDA { return narrow<T>(divide(weighted, divisor)); };
      float weighted = float(sum - slack * magnitude);
      const float upper = float(sum + slack * magnitude);
      const bool holds = is_finite(sum + magnitude) &&
                         bit_cast<Bits>(result(weighted)) == bit_cast<Bits>(result(upper));
      settle(exists && !holds && divisor == divisor, weighted, place_of);
      if (!exists) continue;
      char* line =
          call_.queries_of(job_.out, group.sequence, group.head(at.row))[group.query(at.row)];
      reinterpret_cast<T*>(line)[at.column] = result(weighted);
    }
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

  static constexpr int kRun = kPackBytes / sizeof(T);

  // The terms that a quad reads at one time are adjacent, and so in different banks.
  static EXACT_INLINE int place_of_term(uint32_t t) {
    return t / (4 * kRun) * (4 * kRun) + t % kRun * 4 + t / kRun % 4;
  }

  // The products of the queries with this thread's key, which may be null.
  EXACT_INLINE KeySums multiply_keys(const char* own) const {
    constexpr int kPacks = 2;
    const uint32_t c = thread_ % 4;
    memory_.values[thread_] = own;
    block_.sync_quad();
    const char* lines[4];
    for (int i = 0; i < 4; ++i) lines[i] = memory_.values[thread_ - c + i];
    block_.sync_quad();
    KeySums keys[4];
    const int size = lines[0] || lines[1] || lines[2] || lines[3] ? call_.keys.size : 0;
    EXACT_KEEP_LOOP
    for (int first = 0; first < size; first += 4 * kPacks * kRun) {
      Pack<T, kRun> packs[kPacks][4];
      EXACT_UNROLL
      for (int i = 0; i < 4 * kPacks; ++i) {
        packs[i / 4][i % 4] = load_terms<T, kRun, HasWholePacks>(call_.keys, lines[i % 4],
                                                                 first + (i / 4 * 4 + c) * kRun);
      }
      EXACT_UNROLL
      for (int i = 0; i < kPacks; ++i) {
        if (first + 4 * i * kRun >= size) break;
        EXACT_UNROLL
        for (int t = 0; t < kRun; ++t) {
          const Doubles queries = memory_.lines[first + 4 * i * kRun + 4 * t + c];
          EXACT_UNROLL
          for (int key = 0; key < 4; ++key)
            add_products(keys[key].sums, queries, packs[i][key].widened(t));
        }
        EXACT_UNROLL
        for (int key = 0; key < 4; ++key) keys[key].summary.add(packs[i][key]);
      }
    }
    return merge_in_quad(block_, keys);
  }

  // The column is -1 for the row's total.
  struct Place {
    int row, column;
  };

  // What a repair reads.
  struct Terms {
    const float* weights;
    Tokens values;
    int64_t offset;  // negative for the total

    EXACT_INLINE double operator()(int key) const {
      const float weight = weights[key];
      if (offset < 0 || is_absent(weight)) return weight;
      return double(weight) * widen(reinterpret_cast<const T*>(values[key])[offset]);
    }
  };

  EXACT_INLINE Team<Block> all() const { return {block_, {kMostThreads, 0, kThreadBits}}; }
  EXACT_INLINE Record& record(int part) const {
    return job_.template record<Record>(block_.index(), part);
  }
  EXACT_INLINE Record& own_record() const { return record(block_.index() % job_.parts); }

  // The threads that share a key's values.
  EXACT_INLINE int width() const {
    return 1 << (64 - leading_zeros(larger_of(runs_in(call_.values.size, 4), 16) - 1));
  }

  static EXACT_INLINE void add_products(double (&sums)[kRows], const Doubles& a, double b) {
    EXACT_UNROLL
    for (int row = 0; row < kRows; ++row) sums[row] = libm::fma(a.of[row], b, sums[row]);
  }

  // A quarter of the threads for each row.
  EXACT_INLINE void stage_queries(int terms) const {
    constexpr int kTeamBits = kThreadBits - 2;
    const int row = thread_ >> kTeamBits, own = lesser_of(row, group.rows - 1);
    const T* line = reinterpret_cast<const T*>(
        call_.queries_of(call_.queries, group.sequence, group.head(own))[group.query(own)]);
    Doubles* queries = memory_.lines;
    LineSummary summary;
    for (int t = thread_ % (1 << kTeamBits); t < terms; t += 1 << kTeamBits) {
      const float term =
          t < call_.queries.size ? widen(line[t * call_.queries.first.step_stride]) : 0;
      queries[place_of_term(t)].of[row] = term, summary.add(term);
    }
    Team<Block>(block_, {kMostThreads, 0, kTeamBits}).merge(summary);
    if (thread_ % (1 << kTeamBits) == 0) memory_.scales[row] = summary.scale();
    block_.sync();
  }

  EXACT_INLINE Tops all_tops() const {
    Tops tops;
    for (uint32_t part = thread_; part < job_.parts; part += kMostThreads)
      tops.merge(record(part).tops);
    all().merge(tops);
    return tops;
  }

  static EXACT_RARE float exact_product(const double* query, const char* key, int64_t stride,
                                        int size) {
    return rounded_sum(Alone{}, {0, size}, [=](int t) EXACT_LAMBDA {
      return query[place_of_term(t) * kRows] * widen(reinterpret_cast<const T*>(key)[t * stride]);
    });
  }

  template <class Members>
  static EXACT_RARE float repaired(Members team, Range keys, Terms terms) {
    return rounded_sum(team, keys, terms);
  }

  // Gives each thread whose sum `is_open` that sum. A few are shared by all the threads.
  template <class PlaceOf>
  EXACT_INLINE void settle(bool is_open, float& sum, PlaceOf place_of) const {
    if (!all().any(is_open)) return;
    const auto terms_of = [&](Place at) EXACT_LAMBDA {
      return Terms{job_.scores_of(block_.index(), at.row),
                   call_.keys_of(call_.values, group.sequence, group.first_head),
                   at.column < 0 ? -1 : at.column * call_.values.first.step_stride};
    };
    memory_.is_open[thread_] = is_open;
    block_.sync();
    int count = 0;
    for (const uint8_t flag : memory_.is_open) count += flag;
    const bool is_shared = count <= lesser_of(group.keys.count / 64, 32);
    if (!is_shared && is_open) sum = repaired(Alone{}, group.keys, terms_of(place_of(thread_)));
    EXACT_KEEP_LOOP
    for (int thread = 0; is_shared && thread < kMostThreads; ++thread) {
      if (!memory_.is_open[thread]) continue;
      const float own = repaired(all(), group.keys, terms_of(place_of(thread)));
      if (thread == int(thread_)) sum = own;
    }
    block_.sync();
  }

  const Job& job_;
  const Attention& call_;
  Block block_;
  Memory& memory_;
  const uint32_t thread_;
};

// Whether these kernels take the call, rather than the blocks of scores.
inline bool suits_rounded_rows(const AttentionPlan& plan) {
  const Attention& call = plan.call;
  if (call.pages) return true;
  return !plan.is_backward() && !call.dropout.is_on() &&
         std::max(call.keys.size, call.values.size) <= call.kLargestHeadOfRows &&
         call.queries.lines <= (plan.few_queries < 0 ? 16 : plan.few_queries);
}

template <class Launch>
void schedule_rounded_rows(const AttentionPlan& plan, int processors, const Launch& launch) {
  visit_short_float(plan.result.first.dtype, [&](auto stored) {
    using T = decltype(stored);
    const bool has_packs = has_whole_packs(plan.call.keys) && has_whole_packs(plan.call.values);
    (has_packs
         ? schedule_row_groups<RoundedRows<T, true>, Launch>
         : schedule_row_groups<RoundedRows<T, false>, Launch>)(plan, false, processors, launch);
  });
}

}  // namespace exact::gpu
