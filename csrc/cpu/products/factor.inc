// Reads a factor of a product as registers of doubles, and summarises its lines on the way.

inline int64_t ceil_div(int64_t count, int64_t each) { return (count + each - 1) / each; }
inline int64_t round_up(int64_t count, int64_t each) { return ceil_div(count, each) * each; }

EXACT_INLINE Doubles& register_at(double* first) { return *reinterpret_cast<Doubles*>(first); }
EXACT_INLINE Doubles register_at(const double* first) {
  return *reinterpret_cast<const Doubles*>(first);
}

// The products are exact, so a processor without FMA loses nothing.
EXACT_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) {
  return EXACT_VECTOR_BITS > 128 ? fused(a, b, c) : a * b + c;
}

// A LineSummary in each lane of a register of floats.
struct LaneSummaries {
  Doubles squares[2];
  Keys least, bits;

  EXACT_INLINE void clear() { squares[0] = squares[1] = Doubles{}, least = ~(bits = Keys{}); }

  EXACT_INLINE void add(const float* from, Doubles (&elements)[2]) {
    Keys own;
    memcpy(&own, from, sizeof(own));
    const Keys keys = own + own - 1;
    least = keys < least ? keys : least;
    bits |= own;
    for (int half = 0; half < 2; ++half) {
      elements[half] = widened(from + half * kLanesInRegister);
      squares[half] = multiply_add(elements[half], elements[half], squares[half]);
    }
  }

  EXACT_INLINE LineSummary lane(int i) const {
    return {squares[i / kLanesInRegister][i % kLanesInRegister], least[i], bits[i]};
  }

  EXACT_INLINE LineSummary merged() const {
    return {total_of<double>(squares[0] + squares[1]),
            fold<uint32_t>(least, [](auto a, auto b) EXACT_LAMBDA { return a < b ? a : b; }),
            fold<uint32_t>(bits, [](auto a, auto b) EXACT_LAMBDA { return a | b; })};
  }
};

// Runs are padded with zeros to a multiple of this.
inline constexpr int kFloatsInStep = 2 * kFloatsInRegister;
// Terms that `read_across` takes at a time.
inline constexpr int kTermsAcross = 4;

// A run along a line, or across the lines. Along memory, it is whole quads.
inline void gather_run(const Matrix& matrix, Gather gather, int line, int64_t step, bool is_along,
                       int count, float* __restrict to) {
  visit_run<float>({matrix.data, matrix.dtype, 1}, [&](const auto* data) {
    if (is_along != gather.is_along_memory) {
      for (int i = 0; i < count; ++i)
        to[i] = widen(data[gather.offset(line + i * !is_along, step + i * is_along)]);
      return;
    }
    const int32_t* entries = is_along ? gather.steps + step : gather.lines + line;
    data += 4 * int64_t(is_along ? gather.lines[line] : gather.steps[step]);
    for (int i = 0; i < count; i += 4) {
      for (int j = 0; j < 4; ++j) to[i + j] = widen(data[4 * int64_t(entries[i]) + j]);
    }
  });
}

class Factor {
 public:
  static constexpr int kMostLines = std::max(kTileRows, kColumnsAcross);

  // With `magnitudes`, the elements lose their signs. A part is by the grids that were last noted.
  void start(const Matrix& matrix, Gather gather, int lines, int64_t terms, bool magnitudes,
             LineGrid::Part part) {
    part_ = part;
    matrix_ = matrix, gather_ = gather, lines_ = lines, terms_ = terms, magnitudes_ = magnitudes;
    std::fill_n(along_, lines, LineSummary{});
    for (int i = 0; i < ceil_div(lines, kFloatsInRegister); ++i) across_[i].clear();
  }

  void note_grid(int line, LineGrid grid) {
    grids_[line] = grid.grid, inverses_[line] = grid.inverse;
  }
  EXACT_INLINE LineGrid grid(int line) const { return {grids_[line], inverses_[line]}; }

  // Reads all the elements, for their summaries alone.
  void summarise() {
    for (int64_t first = 0; !is_along_memory() && first < terms_; first += kTermsAcross)
      read_across(first, [](int, const Doubles*) {});
    for (int line = 0; is_along_memory() && line < lines_; ++line) {
      for (int64_t first = 0; first < terms_; first += kHeldElements)
        read_along(line, first, std::min<int64_t>(kHeldElements, terms_ - first),
                   [](int, const Doubles*) {});
    }
  }

  int lines() const { return lines_; }
  bool is_along_memory() const {
    return gather_.lines ? gather_.is_along_memory : matrix_.is_along_memory();
  }

  LineScale scale(int line) const {
    LineSummary summary = along_[line];
    summary.merge(across_[line / kFloatsInRegister].lane(line % kFloatsInRegister));
    return summary.scale();
  }

  // Calls use(i, elements) for four registers at a time, which start at term first + i.
  template <class Use>
  EXACT_INLINE void read_along(int line, int64_t first, int count, Use use) {
    const float* floats = read(line, first, true, count, buffers_[0]);
    // Hardware does not see where the run of a later line begins.
    const int64_t bytes = matrix_.element_bytes;
    const char* later = matrix_.at(line + (count > kHeldElements / 2 ? 1 : 4), first);
    LaneSummaries summaries;
    summaries.clear();
    for (int i = 0; i < count; i += kFloatsInStep) {
      prefetch(later + i * bytes, kFloatsInStep * sizeof(float));
      Doubles elements[2][2];
      summaries.add(floats + i, elements[0]);
      summaries.add(floats + i + kFloatsInRegister, elements[1]);
      use(i, &elements[0][0]);
    }
    along_[line].merge(summaries.merged());
  }

  // Calls use(line, elements) for a register of lines at a time, with one for each of the terms.
  template <class Use>
  EXACT_INLINE void read_across(int64_t first, Use use) {
    const float* floats[kTermsAcross];
    const char* later[kTermsAcross];
    for (int t = 0; t < kTermsAcross; ++t) {
      floats[t] = first + t < terms_ ? read(0, first + t, false, lines_, buffers_[t]) : kZeros;
      later[t] = matrix_.at(0, first + t + 2 * kTermsAcross);
    }
    const int64_t bytes = matrix_.element_bytes;
    for (int line = 0, lines = lines_; line < lines; line += kFloatsInRegister) {
      LaneSummaries summaries = across_[line / kFloatsInRegister];
      Doubles elements[2][kTermsAcross];
      EXACT_UNROLL
      for (int t = 0; t < kTermsAcross; ++t) {
        __builtin_prefetch(later[t] + line * bytes);
        Doubles halves[2];
        summaries.add(floats[t] + line, halves);
        elements[0][t] = halves[0], elements[1][t] = halves[1];
      }
      across_[line / kFloatsInRegister] = summaries;
      use(line, elements[0]);
      use(line + kLanesInRegister, elements[1]);
    }
  }

  // As `read_across`, for up to kPanelTerms terms of lines that lie along memory. It calls
  // use(line, i, elements) with two registers of lines for term first + i.
  template <class Use>
  EXACT_INLINE void read_transposed(int64_t first, int count, Use use) {
    static_assert(kFloatsInRegister * kPanelTerms <= kLongestRun);
    const int64_t bytes = matrix_.element_bytes;
    const int64_t to_later = matrix_.at(kFloatsInRegister, 0) - matrix_.at(0, 0);
    for (int line = 0; line < lines_; line += kFloatsInRegister) {
      const float* floats[kFloatsInRegister];
      const char* later[kFloatsInRegister];
      for (int k = 0; k < kFloatsInRegister; ++k) {
        float* buffer = buffers_[0] + k * kPanelTerms;
        floats[k] = line + k < lines_ ? read(line + k, first, true, count, buffer) : kZeros;
        later[k] = matrix_.at(line + k, first) + to_later;
      }
      LaneSummaries summaries = across_[line / kFloatsInRegister];
      for (int i = 0; i < count; i += kFloatsInRegister) {
        Floats square[kFloatsInRegister];
        EXACT_UNROLL
        for (int k = 0; k < kFloatsInRegister; ++k) {
          __builtin_prefetch(later[k] + i * bytes);
          memcpy(&square[k], floats[k] + i, sizeof(Floats));
        }
        transpose(square);
        EXACT_UNROLL
        for (int t = 0; t < kFloatsInRegister; ++t) {
          Doubles halves[2];
          summaries.add(reinterpret_cast<const float*>(&square[t]), halves);
          use(line, i + t, halves);
        }
      }
      across_[line / kFloatsInRegister] = summaries;
    }
  }

 private:
  static constexpr int kLongestRun = std::max(kMostLines, kHeldElements);
  static inline const float kZeros[kLongestRun] = {};

  EXACT_INLINE const float* read(int line, int64_t step, bool is_along, int count,
                                 float* buffer) const {
    const Strided run{matrix_.at(line, step), matrix_.dtype, is_along ? matrix_.step_stride : 1};
    if (gather_.lines) {
      gather_run(matrix_, gather_, line, step, is_along, count, buffer);
    } else if (count % kFloatsInStep == 0 && !magnitudes_ && part_ == LineGrid::kWhole) {
      return read_run(run, count, buffer);
    } else {
      convert_run(run, count, buffer);
    }
    std::fill(buffer + count, buffer + round_up(count, kFloatsInStep), 0);
    for (int i = 0; magnitudes_ && i < count; ++i) buffer[i] = std::fabs(buffer[i]);
    if (part_ != LineGrid::kWhole) take_part(line, is_along, count, buffer);
    return buffer;
  }

  __attribute__((noinline)) void take_part(int line, bool is_along, int count,
                                           float* __restrict run) const {
    const auto take = [&](auto grid_of) EXACT_LAMBDA {
      const float kept = part_ == LineGrid::kLow;
      for (int i = 0; i < count; ++i)
        run[i] = kept * run[i] + (1 - 2 * kept) * grid_of(i).part(run[i], LineGrid::kHigh);
    };
    is_along ? take([own = grid(line)](int) EXACT_LAMBDA { return own; })
             : take([&](int i) EXACT_LAMBDA { return grid(line + i); });
  }

  Matrix matrix_;
  Gather gather_;
  int lines_;
  int64_t terms_;
  bool magnitudes_;
  LineGrid::Part part_;
  float grids_[kMostLines], inverses_[kMostLines];
  LineSummary along_[kMostLines];
  LaneSummaries across_[kMostLines / kFloatsInRegister];
  // The padding spreads them over the cache's sets.
  alignas(kCacheLine) float buffers_[kTermsAcross][kLongestRun + 2 * kCacheLine];
};
