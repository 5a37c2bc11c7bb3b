// A tile of a product's results, from the estimates to the last repair, on one thread.

class Tile {
 public:
  // Where one tile has needed the finer product, the next is likely to.
  void run(const Product& product, Gather gather, bool& needs_finer) {
    product_ = product, gather_ = gather, bound_ = kByNorms;
    pitch_ = round_up(product.columns, 2 * kPanelLines);
    if (needs_finer)
      start(LineGrid::kWhole, LineGrid::kWhole), a_.summarise(), b_.summarise(), note_scales();
    needs_finer = needs_finer && suits_finer_product();
    if (needs_finer) {
      add_up_finely();
    } else {
      add_up(totals_), note_scales();
    }
    if (product.is_unrounded()) return store_unrounded();
    visit_short_float(product.out.dtype, [&](auto stored) {
      using T = decltype(stored);
      const int64_t results = product.rows * product.columns;
      int64_t open = store<T>();
      if (!needs_finer) {
        if (open * kResultsForEachRepair > results && has_small_terms())
          bound_ = kByMagnitudes, add_up(second_), open = store<T>();
        if (open * kResultsForFinerProduct <= results || !suits_finer_product()) return;
        add_up_finely();
      }
      needs_finer = open * kResultsForFinerProduct > results;
      bound_ = kByGrids, store<T>();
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

  void start(LineGrid::Part of_a, LineGrid::Part of_b) {
    a_.start(product_.a, gather_, product_.rows, product_.terms, bound_ == kByMagnitudes, of_a);
    b_.start(product_.b, {}, product_.columns, product_.terms, bound_ == kByMagnitudes, of_b);
  }

  void note_scales() {
    for (int row = 0; row < product_.rows; ++row) row_scales_[row] = a_.scale(row);
    for (int column = 0; column < product_.columns; ++column) {
      const LineScale scale = b_.scale(column);
      norms_[column] = scale.norm, last_bits_[column] = scale.last_bit;
    }
  }

  bool suits_finer_product() const {
    return product_.terms >= 32 &&
           std::all_of(norms_, norms_ + product_.columns, LineGrid::suits) &&
           std::all_of(row_scales_, row_scales_ + product_.rows,
                       [](LineScale own) { return LineGrid::suits(own.norm); });
  }

  // Whether the magnitudes would give a far tighter bound than the norms, by a look at one open
  // result.
  bool has_small_terms() const {
    const int row = std::max_element(open_in_row_, open_in_row_ + product_.rows) - open_in_row_;
    const uint32_t* is_open = is_open_ + row * pitch_;
    const int column = std::find(is_open, is_open + product_.columns, 1) - is_open;
    double size = 0;
    walk_terms(product_, gather_, row, column, [&](const float* a, const float* b, int count) {
      for (int i = 0; i < count; ++i) size += std::fabs(double(a[i]) * b[i]);
    });
    return 8 * size <= row_scales_[row].norm * norms_[column];
  }

  // It leaves in `second_` what the last addition lost.
  void add_up_finely() {
    bound_ = kByNorms;
    for (int row = 0; row < product_.rows; ++row)
      a_.note_grid(row, LineGrid::of(row_scales_[row].norm));
    for (int column = 0; column < product_.columns; ++column)
      b_.note_grid(column, LineGrid::of(norms_[column]));
    add_up(totals_, LineGrid::kLow, LineGrid::kWhole);
    for (const LineGrid::Part of_b : {LineGrid::kLow, LineGrid::kHigh}) {
      add_up(second_, LineGrid::kHigh, of_b);
      for (int row = 0; row < product_.rows; ++row) {
        for (int i = row * pitch_; i < row * pitch_ + product_.columns; ++i) {
          auto both = two_sum(totals_[i], second_[i]);
          totals_[i] = both.sum, second_[i] = both.error;
        }
      }
    }
  }

  void add_up(double* to, LineGrid::Part of_a = LineGrid::kWhole,
              LineGrid::Part of_b = LineGrid::kWhole) {
    start(of_a, of_b);
    if (product_.terms == 0) std::fill_n(to, product_.rows * pitch_, 0);
    depth_ = product_.rows <= kFewRows ? few_rows_.multiply(a_, b_, product_.terms, to, pitch_)
                                       : panels_.multiply(a_, b_, product_.terms, to, pitch_);
  }

  // Fills in `errors_`, and returns the values.
  const double* bound_row(int row) {
    const double *totals = totals_ + row * pitch_, *sizes = norms_, depth = depth_;
    LineScale scale = row_scales_[row];
    if (bound_ == kByMagnitudes) sizes = second_ + row * pitch_, scale.norm = kBoundSlack;
    const int count = product_.columns;
    for (int c = 0; c < count; ++c) {
      errors_[c] =
          Bounded::of(totals[c], scale.norm * sizes[c], scale.last_bit + last_bits_[c], depth)
              .error;
    }
    if (bound_ == kByGrids) {
      const double root = std::sqrt(double(product_.terms)), *lost = second_ + row * pitch_;
      const LineGrid own = a_.grid(row);
      for (int c = 0; c < count; ++c) {
        errors_[c] = LineGrid::total(totals[c], lost[c] != 0, LineGrid::rest(own, b_.grid(c), root),
                                     scale.last_bit + last_bits_[c], depth)
                         .error;
      }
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
    const bool hides =
        product_.hiding.in_b ||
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
  enum { kByNorms, kByMagnitudes, kByGrids } bound_;
  Factor a_, b_;
  Panels panels_;
  FewRows few_rows_;
  alignas(kCacheLine) double totals_[kMostResults];
  alignas(kCacheLine) double second_[kMostResults];  // for the bound
  uint32_t is_open_[kMostResults], open_in_row_[kTileRows];
  LineScale row_scales_[kTileRows];
  double norms_[kColumnsAcross];  // of the columns
  int last_bits_[kColumnsAcross];
  double values_[kColumnsAcross], errors_[kColumnsAcross];
  float floats_[kColumnsAcross];
};
