// The row-wise formulas, for one instruction set: a row at a time, on float32 copies in the cache.

namespace {

// clang-format off
#include "chunk.inc"
#include "registers.inc"
#include "fold.inc"
#include "strided.inc"
#include "sums/run_sum.inc"
// clang-format on

inline constexpr int kFloatsInLine = kCacheLine / sizeof(float);

// Floats that start on a cache line, as a register that straddles two takes two loads.
class Buffer {
 public:
  explicit Buffer(int64_t count) : lines_(count ? new Line[count / kFloatsInLine + 1] : nullptr) {}

  explicit operator bool() const { return bool(lines_); }
  float* get() const { return reinterpret_cast<float*>(lines_.get()); }

 private:
  struct alignas(kCacheLine) Line {
    float floats[kFloatsInLine];
  };

  std::unique_ptr<Line[]> lines_;
};

// An operand's row as floats. It is converted once, unless it is longer than kKeptRow.
class StagedRow {
 public:
  StagedRow(int64_t length, bool is_read, float absent)
      : length_(length), buffer_(is_read ? std::min<int64_t>(length, kKeptRow) : 0) {
    if (is_read) std::fill_n(absent_, std::min<int64_t>(length, kRun), absent);
  }

  void start(Strided row) { row_ = row, window_ = -1; }

  // Up to kRun elements, from a multiple of that.
  EXACT_INLINE const float* run_at(int64_t first) {
    if (!row_.data) return absent_;
    const int64_t window = first & -kKeptRow;
    if (window != window_) {
      const int count = std::min<int64_t>(kKeptRow, length_ - window);
      floats_ = read_run(row_.from(window_ = window), count, buffer_.get());
    }
    return floats_ + (first - window);
  }

 private:
  int64_t length_, window_ = -1;
  Buffer buffer_;
  Strided row_{};
  const float* floats_ = nullptr;
  alignas(kCacheLine) float absent_[kRun];
};

// Fetches the next row and this row's output bit by bit, so that memory is busy during the steps
// that work in the cache.
class Ahead {
 public:
  explicit Ahead(const LinePlan& plan)
      : to_next_(plan.across.strides[kX][0] * size_of(plan.dtype)),
        bytes_(plan.along.strides[kX][0] == 1 && plan.along.strides[kOut][0] == 1
                   ? std::min(plan.along.count() * size_of(plan.dtype), kRowBytesAhead)
                   : 0) {}

  void start(Strided x, Strided out) { next_ = x.data + to_next_, out_ = out.data, done_ = 0; }

  EXACT_INLINE void fetch_some() {
    if (done_ >= bytes_) return;
    prefetch(next_ + done_, kBytesAheadInChunk), prefetch(out_ + done_, kBytesAheadInChunk);
    done_ += kBytesAheadInChunk;
  }

 private:
  const int64_t to_next_, bytes_;
  const char *next_ = nullptr, *out_ = nullptr;
  int64_t done_ = 0;
};

template <class Formula>
class Row {
 public:
  explicit Row(const LinePlan& plan)
      : length_(plan.along.count()),
        divisor_(Divisor::of(length_)),
        number_(float(plan.number)),
        x_(length_, true, 0),
        gradient_(length_, Formula::kHasGradient, 0),
        weight_(length_, Formula::kHasWeight, 1),
        bias_(length_, Formula::kHasBias, -0.0f),
        kept_(kKeepsTerms && length_ <= kKeptRow ? length_ : 0),
        ahead_(plan) {
    if (plan.data[kWeight]) weight_.start(plan.along_of(kWeight, 0));
    if (plan.data[kBias]) bias_.start(plan.along_of(kBias, 0));
  }

  void run(Strided x, Strided gradient, Strided out, Statistics* statistics) {
    x_.start(x);
    gradient_.start(gradient);
    out_ = out, statistics_ = statistics;
    ahead_.start(x, out);
    Formula::run(*this);
  }

  float number() const { return number_; }

  Statistics given() const { return *statistics_; }

  void publish(Statistics statistics) const {
    if (statistics_) *statistics_ = statistics;
  }

  float max() {
    return largest([&](int64_t first) { return x_.run_at(first); });
  }

  template <class Term>
  float max(Term term) {
    alignas(kCacheLine) float terms[kRun];
    return largest([&](int64_t first) { return apply(term, first, terms), terms; });
  }

  template <class Term>
  float sum(Term term) {
    return add_up(term, {1, 1, 0}, nullptr);
  }
  template <class Term>
  float mean(Term term) {
    return add_up(term, divisor_, nullptr);
  }

  template <class Result>
  void store(Result result) {
    alignas(kCacheLine) float results[kRun];
    for (int64_t first = 0; first < length_; first += kRun)
      store_run(results, apply(result, first, results), out_.from(first));
  }

  template <class Term>
  float store_terms(Term term) {
    const float total = add_up(term, {1, 1, 0}, kept_.get());
    kept_ ? store_run(kept_.get(), length_, out_) : store(term);
    return total;
  }

  template <class Term>
  void store_shares(Term term) {
    const float total = add_up(term, {1, 1, 0}, kept_.get());
    alignas(kCacheLine) float results[kRun];
    for (int64_t first = 0; first < length_; first += kRun) {
      const int count = kept_ ? count_at(first) : apply(term, first, results);
      const float* terms = kept_ ? kept_.get() + first : results;
#pragma GCC ivdep
      for (int i = 0; i < count; ++i) results[i] = terms[i] / total;
      store_run(results, count, out_.from(first));
    }
  }

 private:
  static constexpr bool kKeepsTerms =
      std::is_same_v<Formula, rows::Softmax> || std::is_same_v<Formula, rows::AttentionWeights>;

  // run_at(first) gives the floats of a run.
  template <class RunAt>
  float largest(RunAt run_at) {
    const auto larger = [](auto a, auto b) EXACT_LAMBDA { return a > b ? a : b; };
    float top = -INFINITY;
    Floats tops[2] = {Floats{} + top, Floats{} + top};
    for (int64_t first = 0; first < length_; first += kRun) {
      const float *x = run_at(first), *end = x + count_at(first);
      for (; end - x >= 2 * kFloatsInRegister; x += 2 * kFloatsInRegister) {
        Floats own[2];
        memcpy(&own[0], x, sizeof(Floats)), memcpy(&own[1], x + kFloatsInRegister, sizeof(Floats));
        prefetch(x + 2 * kPrefetchBytes / sizeof(float), 2 * kFloatsInRegister);
        tops[0] = larger(own[0], tops[0]), tops[1] = larger(own[1], tops[1]);
      }
      for (; x != end; ++x) top = larger(*x, top);
    }
    return larger(top, fold<float>(larger(tops[0], tops[1]), larger));
  }

  int count_at(int64_t first) const { return std::min<int64_t>(kRun, length_ - first); }

  // Writes function(element) for the run at `first`, and returns its length.
  template <class Function>
  __attribute__((noinline)) int apply(Function function, int64_t first, float* __restrict to) {
    const float* x = x_.run_at(first);
    const float* gradient = Formula::kHasGradient ? gradient_.run_at(first) : x;
    const float* weight = Formula::kHasWeight ? weight_.run_at(first) : x;
    const float* bias = Formula::kHasBias ? bias_.run_at(first) : x;
    const int count = count_at(first);
    const auto apply_to = [&](int begin, int own) EXACT_LAMBDA {
#pragma GCC ivdep
      for (int k = 0; k < own; ++k) {
        const int i = begin + k;
        to[i] = function(rows::Element{x[i], gradient[i], weight[i], bias[i]});
      }
    };
    int i = 0;
    for (; i + kChunk <= count; i += kChunk) {
      ahead_.fetch_some();
      apply_to(i, kChunk);
    }
    apply_to(i, count - i);
    return count;
  }

  template <class Term>
  float add_up(Term term, Divisor divisor, float* kept) {
    alignas(kCacheLine) float buffer[kRun];
    Estimate estimate;
    for (int64_t first = 0; first < length_; first += kRun) {
      float* terms = kept ? kept + first : buffer;
      Estimate own = estimate_run(terms, apply(term, first, terms), 24);
      first == 0 ? void(estimate = own) : estimate.merge(own);
    }
    float result;
    if (store_estimate<float>(estimate, divisor, DType::float32, &result)) return result;
    LongSum<float> sum;
    for (int64_t first = 0; first < length_; first += kRun)
      add_run(sum, buffer, apply(term, first, buffer));
    store_exact(sum, divisor.count, DType::float32, &result);
    return result;
  }

  const int64_t length_;
  const Divisor divisor_;
  const float number_;
  StagedRow x_, gradient_, weight_, bias_;
  const Buffer kept_;
  Ahead ahead_;
  Strided out_{};
  Statistics* statistics_ = nullptr;
};

// A group of neighbouring rows of an operand. If they lie across memory, it has dense float32
// copies.
class RowGroup {
 public:
  RowGroup(const LinePlan& plan, Role role, int most)
      : plan_(plan),
        role_(role),
        length_(plan.along.count()),
        pitch_(((length_ + kFloatsInLine - 1) / kFloatsInLine | 1) * kFloatsInLine),
        copies_(most > 1 && plan.data[role] && plan.along.strides[role][0] > 1 ? most * pitch_
                                                                               : 0) {}

  // Moves on to the group that starts at `line`.
  void start(int64_t line, int width) {
    line_ = line, width_ = width;
    if (!plan_.data[role_]) return;
    first_ = copies_ ? Strided{reinterpret_cast<char*>(copies_.get()), DType::float32, 1}
                     : plan_.along_of(role_, line);
    step_ = (copies_ ? pitch_ : plan_.across.strides[role_][0]) * size_of(first_.dtype);
  }

  EXACT_INLINE Strided operator[](int w) const {
    return {first_.data + w * step_, first_.dtype, first_.stride};
  }

  // To the copies, or from them for the output.
  template <bool IsOut>
  void transfer() const {
    if (!copies_) return;
    static_assert(kLinesInTurn % kFloatsInRegister == 0);
    alignas(kCacheLine) float block[kFloatsInRegister][kLinesInTurn] = {};
    for (int64_t first = 0; first < length_; first += kFloatsInRegister) {
      const int count = std::min<int64_t>(kFloatsInRegister, length_ - first);
      for (int i = 0; !IsOut && i < count; ++i) convert_run(across(first + i), width_, block[i]);
      for (int w = 0; w < width_; w += kFloatsInRegister) {
        const auto copy = [&](int k)
                              EXACT_LAMBDA { return copies_.get() + (w + k) * pitch_ + first; };
        Floats square[kFloatsInRegister] = {};
        EXACT_UNROLL
        for (int k = 0; k < kFloatsInRegister; ++k) {
          if (!IsOut || w + k < width_)
            memcpy(&square[k], IsOut ? copy(k) : block[k] + w, sizeof(Floats));
        }
        transpose(square);
        EXACT_UNROLL
        for (int k = 0; k < kFloatsInRegister; ++k) {
          if (IsOut || w + k < width_)
            memcpy(IsOut ? block[k] + w : copy(k), &square[k], sizeof(Floats));
        }
      }
      for (int i = 0; IsOut && i < count; ++i) store_run(block[i], width_, across(first + i));
    }
  }

 private:
  // It prefetches those of the next block.
  EXACT_INLINE Strided across(int64_t position) const {
    const Strided own = plan_.across_of(role_, line_, position);
    const int64_t bytes = size_of(own.dtype);
    prefetch(own.data + kFloatsInRegister * plan_.along.strides[role_][0] * bytes, width_ * bytes);
    return own;
  }

  const LinePlan& plan_;
  const Role role_;
  const int64_t length_, pitch_;  // an odd number of cache lines spreads the copies over the sets
  const Buffer copies_;
  int64_t line_ = 0, step_ = 0;  // the step to the next row is in bytes
  int width_ = 0;
  Strided first_{};
};

template <class Formula>
void run_formula(const LinePlan& plan, ParallelFor parallel_for) {
  const int64_t length = plan.along.count();
  const bool is_dense = plan.along.strides[kX][0] <= 1 && plan.along.strides[kOut][0] <= 1 &&
                        plan.along.strides[kSecond][0] <= 1;
  // Short dense rows go in groups too, which share the work of finding them.
  const Groups groups(
      plan, std::clamp<int64_t>((is_dense ? 4 * kRun : kKeptRow) / length, 1, kLinesInTurn));
  Statistics* statistics = reinterpret_cast<Statistics*>(plan.data[kStatistics]);
  const int64_t grain = grain_for(2 * (length + 32) * std::min(groups.most, groups.neighbours));
  in_parallel(parallel_for, groups.count, grain, [&](int64_t begin, int64_t end) {
    Row<Formula> row(plan);
    RowGroup x(plan, kX, groups.most), gradient(plan, kSecond, groups.most),
        out(plan, kOut, groups.most);
    groups.walk(begin, end, [&](int64_t line, int width) {
      x.start(line, width), gradient.start(line, width), out.start(line, width);
      x.transfer<false>(), gradient.transfer<false>();
      for (int w = 0; w < width; ++w) {
        row.run(x[w], gradient[w], out[w],
                statistics ? statistics + plan.across.offset(kStatistics, line + w) : nullptr);
      }
      out.transfer<true>();
    });
  });
}

}  // namespace

void run_rows(const LinePlan& plan, ParallelFor parallel_for) {
  rows::visit_formula(plan.op,
                      [&](auto formula) { run_formula<decltype(formula)>(plan, parallel_for); });
}
