// The usual way to multiply matrices: both factors are copied to panels, in the order in which a
// block of results that is held in registers needs them.

// A panel has kPanelTerms terms of this many lines, with the lines side by side.
inline constexpr int kPanelLines = 3 * kLanesInRegister;
inline constexpr int kPanelSize = kPanelLines * kPanelTerms;
// By three registers of columns, which leaves a few of the 16 or 32 for the factors.
inline constexpr int kBlockRows = EXACT_VECTOR_BITS == 128 ? 3 : kLanesInRegister;

// It may write one panel more than the lines need.
inline void fill_panels(Factor& factor, int64_t first, int count, double* panels) {
  const auto start_of = [=](int line) EXACT_LAMBDA {
    return panels + line / kPanelLines * kPanelSize + line % kPanelLines;
  };
  // Stale values beside the last line could be subnormal, and so slow.
  if (factor.lines() % kPanelLines != 0)
    std::fill_n(panels + factor.lines() / kPanelLines * kPanelSize, count * kPanelLines, 0);
  if (factor.is_along_memory()) {
    return factor.read_transposed(
        first, count, [=](int line, int i, const Doubles* elements) EXACT_LAMBDA {
          register_at(start_of(line) + i * kPanelLines) = elements[0];
          register_at(start_of(line + kLanesInRegister) + i * kPanelLines) = elements[1];
        });
  }
  for (int i = 0; i < count; i += kTermsAcross) {
    factor.read_across(first + i, [=](int line, const Doubles* elements) EXACT_LAMBDA {
      double* to = start_of(line) + i * kPanelLines;
      EXACT_UNROLL
      for (int t = 0; t < kTermsAcross; ++t) register_at(to + t * kPanelLines) = elements[t];
    });
  }
}

// Adds to kBlockRows rows of totals, or with `is_first` sets them.
inline __attribute__((noinline)) void multiply_block(const double* a, const double* b, int count,
                                                     bool is_first, double* totals, int pitch) {
  Doubles sums[kBlockRows][3] = {};
  for (int row = 0; row < kBlockRows; ++row) prefetch(totals + row * pitch, kPanelLines + 4);
#pragma GCC unroll 4
  for (int i = 0; i < count; ++i, a += kPanelLines, b += kPanelLines) {
    const Doubles columns[] = {register_at(b), register_at(b + kLanesInRegister),
                               register_at(b + 2 * kLanesInRegister)};
    EXACT_UNROLL
    for (int row = 0; row < kBlockRows; ++row) {
      const Doubles element = a[row] - Doubles{};
      EXACT_UNROLL
      for (int r = 0; r < 3; ++r) sums[row][r] = multiply_add(element, columns[r], sums[row][r]);
    }
  }
  EXACT_UNROLL
  for (int row = 0; row < kBlockRows; ++row) {
    EXACT_UNROLL
    for (int r = 0; r < 3; ++r) {
      Doubles& total = register_at(totals + row * pitch + r * kLanesInRegister);
      total = is_first ? sums[row][r] : total + sums[row][r];
    }
  }
}

struct Panels {
  alignas(kCacheLine) double of_a[(kTileRows + kPanelLines) * kPanelTerms];
  alignas(kCacheLine) double of_b[(kTileColumns + kPanelLines) * kPanelTerms];

  // Returns the depth of the additions.
  int64_t multiply(Factor& a, Factor& b, int64_t terms, double* totals, int pitch) {
    for (int64_t first = 0; first < terms; first += kPanelTerms) {
      const int count = std::min<int64_t>(kPanelTerms, terms - first);
      fill_panels(a, first, count, of_a);
      fill_panels(b, first, count, of_b);
      for (int top = 0; top < a.lines(); top += kPanelLines) {
        const int height = std::min(kPanelLines, a.lines() - top);
        for (int left = 0; left < b.lines(); left += kPanelLines) {
          for (int row = 0; row < height; row += kBlockRows) {
            multiply_block(of_a + top * kPanelTerms + row, of_b + left * kPanelTerms, count,
                           first == 0, totals + (top + row) * pitch + left, pitch);
          }
        }
      }
    }
    return std::min<int64_t>(terms, kPanelTerms) + terms / kPanelTerms + 1;
  }
};
