// A tile of a product's results, from the estimates to the last repair, on one thread.

class Tile {
 public:
  void run(const Product& product, Gather gather) {
    product_ = product, gather_ = gather, is_tight_ = false;
    pitch_ = round_up(product.columns, 2 * kPanelLines);
    add_up(totals_);
    for (int row = 0; row < product.rows; ++row) row_scales_[row] = a_.scale(row);
    for (int column = 0; column < product.columns; ++column) {
      const LineScale scale = b_.scale(column);
      norms_[column] = scale.norm, last_bits_[column] = scale.last_bit;
    }
    if (product.is_unrounded()) return store_unrounded();
    visit_short_float(product.out.dtype, [&](auto stored) {
      using T = decltype(stored);
      if (store<T>() * kResultsForEachRepair > product.rows * product.columns) {
        is_tight_ = true;
        add_up(magnitudes_);
        store<T>();
      }
    });
    for (int row = 0; row < product.rows; ++row) {
      for (int column = 0; open_in_row_[row] && column < product.columns; ++column) {
        if (is_open_[row * pitch_ + column]) repair(product, gather, row, column);
      }
    }
  }

 private:
  static constexpr int kMostResults = kTileRows * kTileColumns;
  static_assert(kTileRows % kPanelLines == 0 && kTileColumns % (2 * kPanelLines) == 0 &&
                kFewRows * (kColumnsAcross + 2 * kPanelLines) <= kMostResults);

  void add_up(double* to) {
    a_.start(product_.a, gather_, product_.rows, product_.terms, is_tight_);
    b_.start(product_.b, {}, product_.columns, product_.terms, is_tight_);
    if (product_.terms == 0) std::fill_n(to, product_.rows * pitch_, 0);
    depth_ = product_.rows <= kFewRows ? few_rows_.multiply(a_, b_, product_.terms, to, pitch_)
                                       : panels_.multiply(a_, b_, product_.terms, to, pitch_);
  }

  // Fills in `errors_`, and returns the values.
  const double* bound_row(int row) {
    const double *totals = totals_ + row * pitch_, *sizes = norms_, depth = depth_;
    LineScale scale = row_scales_[row];
    if (is_tight_) sizes = magnitudes_ + row * pitch_, scale.norm = kBoundSlack;
    const int count = product_.columns;
    for (int c = 0; c < count; ++c) {
      errors_[c] =
          Bounded::of(totals[c], scale.norm * sizes[c], scale.last_bit + last_bits_[c], depth)
              .error;
    }
    const Matrix& bias = product_.bias;
    if (!bias.data) return totals;
    const float* addends =
        read_run({bias.at(row, 0), bias.dtype, bias.step_stride}, count, floats_);
    for (int c = 0; c < count; ++c) {
      Bounded sum = Bounded{totals[c], errors_[c]}.plus(addends[c]);
      values_[c] = sum.value, errors_[c] = sum.error;
    }
    return values_;
  }

  void store_unrounded() {
    for (int row = 0; row < product_.rows; ++row) {
      const double* values = bound_row(row);
      for (int c = 0; c < product_.columns; ++c)
        *reinterpret_cast<Bounded*>(product_.out.at(row, c)) = {values[c], errors_[c]};
    }
  }

  // Returns how many stay open.
  template <class T>
  int64_t store() {
    const int count = product_.columns;
    // Beside finite factors, an absent term is as good as a zero.
    const bool hides = product_.hiding.in_b ||
                       (product_.hiding.in_a && *std::max_element(norms_, norms_ + count) >= 0x1p160);
    int64_t all = 0;
    for (int row = 0; row < product_.rows; ++row) {
      const double* values = bound_row(row);
      uint32_t* is_open = is_open_ + row * pitch_;
      uint32_t open = 0;
#pragma GCC ivdep
      for (int c = 0; c < count; ++c) {
        // As Bounded::rounded. GCC 12 keeps a const struct in memory, and then does not vectorise.
        Quick<float> quick = round_interval<T>(values[c], errors_[c]);
        floats_[c] = quick.value;
        open += is_open[c] = (!quick.holds) | (hides & !is_finite(values[c]));
      }
      all += open_in_row_[row] = open;
      store_run(floats_, count, reinterpret_cast<T*>(product_.out.at(row, 0)),
                product_.out.step_stride);
    }
    return all;
  }

  Product product_;
  Gather gather_;
  int pitch_;
  int64_t depth_;
  bool is_tight_;  // whether the bounds rest on `magnitudes_`
  Factor a_, b_;
  Panels panels_;
  FewRows few_rows_;
  alignas(kCacheLine) double totals_[kMostResults];
  alignas(kCacheLine) double magnitudes_[kMostResults];
  uint32_t is_open_[kMostResults], open_in_row_[kTileRows];
  LineScale row_scales_[kTileRows];
  double norms_[kColumnsAcross];  // of the columns
  int last_bits_[kColumnsAcross];
  double values_[kColumnsAcross], errors_[kColumnsAcross];
  float floats_[kColumnsAcross];
};
