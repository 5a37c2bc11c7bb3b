// Products with up to kFewRows rows. Each element of b is used as it is read.

struct FewRows {
  alignas(kCacheLine) double held[kHeldElements];  // of a, row after row
  alignas(kCacheLine) double sums[kFewRows * kColumnsAcross];

  // Returns the depth of the additions.
  int64_t multiply(Factor& a, Factor& b, int64_t terms, double* totals, int pitch) {
    if (a.lines() == 1) return multiply<1>(a, b, terms, totals, pitch);
    if (a.lines() == 2) return multiply<2>(a, b, terms, totals, pitch);
    if (a.lines() <= 4) return multiply<4>(a, b, terms, totals, pitch);
    return multiply<kFewRows>(a, b, terms, totals, pitch);
  }

 private:
  template <int Rows>
  int64_t multiply(Factor& a, Factor& b, int64_t terms, double* totals, int pitch) {
    constexpr int kLength = kHeldElements / Rows;
    std::fill_n(totals, Rows * pitch, 0);
    std::fill_n(held + a.lines() * kLength, (Rows - a.lines()) * kLength, 0);
    for (int64_t first = 0; first < terms; first += kLength) {
      const int count = std::min<int64_t>(kLength, terms - first);
      for (int row = 0; row < a.lines(); ++row) {
        double* to = held + row * kLength;
        a.read_along(row, first, count, [=](int i, const Doubles* elements) EXACT_LAMBDA {
          for (int r = 0; r < 4; ++r) register_at(to + i + r * kLanesInRegister) = elements[r];
        });
      }
      b.is_along_memory() ? add_dot_products<Rows>(b, first, count, totals, pitch)
                          : add_multiples<Rows>(b, first, count, totals, pitch);
    }
    // A lane's share of a run and the sum of the lanes, or the sums across memory; then the totals.
    const int before_totals = std::max(kHeldElements / 4 / kLanesInRegister + 6, kPanelTerms);
    return std::min(terms, before_totals + terms / kPanelTerms + 1);
  }

  template <int Rows>
  void add_dot_products(Factor& b, int64_t first, int count, double* totals, int pitch) const {
    constexpr int kLength = kHeldElements / Rows, kChains = Rows < 4 ? 4 / Rows : 1;
    for (int column = 0; column < b.lines(); ++column) {
      Doubles dots[Rows][kChains] = {};
      b.read_along(column, first, count, [&](int i, const Doubles* elements) EXACT_LAMBDA {
        EXACT_UNROLL
        for (int r = 0; r < 4; ++r) {
          EXACT_UNROLL
          for (int row = 0; row < Rows; ++row) {
            const Doubles own = register_at(held + row * kLength + i + r * kLanesInRegister);
            dots[row][r % kChains] = multiply_add(own, elements[r], dots[row][r % kChains]);
          }
        }
      });
      EXACT_UNROLL
      for (int row = 0; row < Rows; ++row) {
        EXACT_UNROLL
        for (int chain = 1; chain < kChains; ++chain) dots[row][0] += dots[row][chain];
        totals[row * pitch + column] += total_of<double>(dots[row][0]);
      }
    }
  }

  template <int Rows>
  void add_multiples(Factor& b, int64_t first, int count, double* totals, int pitch) {
    constexpr int kLength = kHeldElements / Rows;
    const int columns = round_up(b.lines(), kFloatsInRegister);
    for (int begin = 0; begin < count; begin += kPanelTerms) {
      std::fill_n(sums, Rows * columns, 0);
      for (int i = begin; i < std::min(count, begin + kPanelTerms); i += kTermsAcross) {
        b.read_across(first + i, [&](int column, const Doubles* elements) EXACT_LAMBDA {
          EXACT_UNROLL
          for (int row = 0; row < Rows; ++row) {
            Doubles& sum = register_at(sums + column * Rows + row * kLanesInRegister);
            Doubles own = sum;
            EXACT_UNROLL
            for (int t = 0; t < kTermsAcross; ++t)
              own = multiply_add(held[row * kLength + i + t] - Doubles{}, elements[t], own);
            sum = own;
          }
        });
      }
      for (int column = 0; column < columns; column += kLanesInRegister) {
        for (int row = 0; row < Rows; ++row) {
          register_at(totals + row * pitch + column) +=
              register_at(sums + column * Rows + row * kLanesInRegister);
        }
      }
    }
  }
};
