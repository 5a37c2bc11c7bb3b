// The sums of up to kRun lines side by side, in arrays that loops can take a vector at a time.

struct alignas(kCacheLine) ColumnEstimates {
  double high[kRun], low[kRun], error[kRun];
  int width;
  bool is_zero = true;  // and the arrays are then unset

  explicit ColumnEstimates(int width) : width(width) {}

  EXACT_INLINE Estimate operator[](int c) const { return {high[c], low[c], error[c]}; }
  EXACT_INLINE void set(int c, Estimate sum) {
    high[c] = sum.high, low[c] = sum.low, error[c] = sum.error;
  }

  // Replaces each column c by change(its estimate, c).
  template <class Change>
  EXACT_INLINE void update(Change change) {
    const int count = width;
#pragma GCC ivdep
    for (int c = 0; c < count; ++c) set(c, change((*this)[c], c));
  }

  // Adds term(c) to each column c.
  template <class Term>
  EXACT_INLINE void merge_each(Term term) {
    if (std::exchange(is_zero, false))
      return update([&](Estimate, int c) EXACT_LAMBDA { return term(c); });
    update([&](Estimate sum, int c) EXACT_LAMBDA { return sum.merge(term(c)), sum; });
  }

  void merge(const ColumnEstimates& other) {
    if (!other.is_zero) merge_each([&](int c) EXACT_LAMBDA { return other[c]; });
  }
};

struct alignas(kCacheLine) PlainColumns {
  double sum[kRun];
  float total[kRun];
  uint32_t least[kRun];

  template <int Rows, bool First>
  EXACT_INLINE void add(const float* const* from, int width) {
    const float* rows[Rows];
    std::copy_n(from, Rows, rows);
#pragma GCC ivdep
    for (int c = 0; c < width; ++c) {
      PlainSum own = First ? PlainSum{} : (*this)[c];
      EXACT_UNROLL
      for (int r = 0; r < Rows; ++r) own.add(rows[r][c]);
      sum[c] = own.sum, total[c] = own.magnitudes.total, least[c] = own.magnitudes.least;
    }
  }

  EXACT_INLINE PlainSum operator[](int c) const { return {sum[c], {total[c], least[c]}}; }
};

// Adds the rows `begin` to `end`. row(position, buffer) gives a term for each column.
template <class Row>
void add_rows(ColumnEstimates& sums, int64_t begin, int64_t end, int precision, Row row, float) {
  constexpr int kTogether = 4;
  alignas(kCacheLine) static constexpr float kZeros[kRun] = {};
  alignas(kCacheLine) float buffers[kTogether][kRun];
  PlainColumns plain;
  do {
    const int count = std::min<int64_t>(kRowsInChunk, end - begin);
    for (int i = 0; i == 0 || i < count; i += kTogether) {
      const float* rows[kTogether];
      for (int r = 0; r < kTogether; ++r)
        rows[r] = i + r < count ? row(begin + i + r, buffers[r]) : kZeros;
      i == 0 ? plain.add<kTogether, true>(rows, sums.width)
             : plain.add<kTogether, false>(rows, sums.width);
    }
    sums.merge_each([&](int c) EXACT_LAMBDA { return plain[c].estimate(count, count, precision); });
  } while ((begin += kRowsInChunk) < end);
}

template <class Row>
void add_rows(ColumnEstimates& sums, int64_t begin, int64_t end, int, Row row, double) {
  alignas(kCacheLine) double buffer[kRun];
  sums.merge_each([](int) EXACT_LAMBDA { return Estimate{}; });
  for (; begin < end; ++begin) {
    const double* terms = row(begin, buffer);
    sums.update([&](Estimate sum, int c) EXACT_LAMBDA { return sum.add(terms[c]), sum; });
  }
}

// Gives floats for `store_run`, and whether every one of them holds.
template <class T>
bool round_columns(const ColumnEstimates& sums, Divisor divisor, float* results, uint32_t* holds) {
  const int width = sums.width;
  uint32_t all = 1;
#pragma GCC ivdep
  for (int c = 0; c < width; ++c) {
    // GCC 12 would keep a const struct in memory, and then not vectorise.
    Quick<float> quick = round_quickly<T>(sums[c], divisor);
    results[c] = quick.value;
    all &= holds[c] = quick.holds;
  }
  return all;
}

// Adds the rows `begin` to `end` exactly. `columns` lists those of the `width` that have a sum.
template <class Row>
void add_rows(std::vector<LongSum<float>>& sums, const int* columns, int width, int64_t begin,
              int64_t end, Row row) {
  alignas(kCacheLine) double slices[Slices::kCount * kExactColumns];
  alignas(kCacheLine) float buffer[kExactColumns];
  while (begin < end) {
    for (int k = 0; k < Slices::kCount; ++k)
      std::fill_n(slices + k * kExactColumns, width, Slices::kStarts[k]);
    for (const int64_t stop = std::min(end, begin + Slices::kMostTerms); begin < stop; ++begin) {
      const float* terms = row(begin, buffer);
#pragma GCC ivdep
      for (int c = 0; c < width; ++c) Slices::add<double>(slices + c, kExactColumns, terms[c]);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const double* own = slices + (columns[i] - columns[0]);
      Slices::move_to(
          sums[i], [&](int k) EXACT_LAMBDA { return own[k * kExactColumns] - Slices::kStarts[k]; });
    }
  }
}

template <class Row>
void add_rows(std::vector<LongSum<double>>& sums, const int* columns, int, int64_t begin,
              int64_t end, Row row) {
  double buffer[kExactColumns];
  for (; begin < end; ++begin) {
    const double* terms = row(begin, buffer);
    for (size_t i = 0; i < sums.size(); ++i) sums[i].add(terms[columns[i] - columns[0]]);
  }
}
