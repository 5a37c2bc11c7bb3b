// The fast product, for one instruction set. Each thread rounds the lines that its tiles need, and
// keeps a's from one tile to the next.

namespace {

#include "strip.inc"

// Lines are rounded this many segments at a time. Longer ones are measured first.
inline constexpr int kMostSegments = 256, kTileColumns = 64, kMostTileRows = 1024;
inline constexpr int64_t kMostBytesOfRows = 8 << 20;

inline int64_t count_of(int64_t lines, int64_t unit) { return (lines + unit - 1) / unit; }

// Some segments of a tile's rows or columns.
template <class Unit>
class RoundedLines {
 public:
  RoundedLines(int64_t most_lines, int64_t most_segments)
      : pitch_(most_segments),
        segments_(new StripSegment[count_of(most_lines, kStripLines) * most_segments]),
        largest_(count_of(most_lines, kStripLines) * kStripLines) {}

  const int32_t* largest() const { return largest_.data(); }
  const StripSegment& at(int line, int segment) const {
    return segments_[line / kStripLines * pitch_ + segment];
  }

  void start(const Matrix& matrix, int lines, int64_t terms, const int32_t* given) {
    if (matrix.data == matrix_.data && lines == lines_ && terms == terms_ && given == given_)
      return;
    matrix_ = matrix, lines_ = lines, terms_ = terms, given_ = given, first_ = -1;
    std::fill(largest_.begin(), largest_.end(), fast::kNoQuantum);
    if (given) {
      std::copy_n(given, lines, largest_.begin());
    } else {
      for (int64_t first = pitch_; first * fast::kSegment < terms; first += pitch_)
        measure(first, [](StripSegment&) {});
    }
  }

  // The segments from `first` on. After that, `largest` holds for the whole lines.
  void round(int64_t first) {
    if (first == first_) return;
    measure(first_ = first, [](StripSegment& own) { own.round<Unit>(); });
    each(first, [&](StripSegment& own, int line, int64_t) {
      for (int i = 0; i < kStripLines; ++i)
        own.shares[i] = fast::share_of(own.quanta[i], largest_[line + i]);
    });
  }

 private:
  // In the order of memory.
  template <class Visitor>
  void each(int64_t first, Visitor visit) {
    const int count = std::min(pitch_, fast::segments_in(terms_) - first);
    const int strips = count_of(lines_, kStripLines);
    const bool is_along = matrix_.is_along_memory();
    for (int i = 0; i < strips * count; ++i) {
      const int strip = is_along ? i / count : i % strips, own = is_along ? i % count : i / strips;
      visit(segments_[strip * pitch_ + own], strip * kStripLines, (first + own) * fast::kSegment);
    }
  }

  template <class Then>
  void measure(int64_t first, Then then) {
    each(first, [&](StripSegment& own, int line, int64_t term) {
      Matrix from = matrix_;
      from.data = from.at(line, term);
      own.gather(from, lines_ - line, terms_ - term);
      own.measure();
      for (int i = 0; i < kStripLines; ++i)
        largest_[line + i] = fast::larger(largest_[line + i], own.quanta[i]);
      then(own);
    });
  }

  const int64_t pitch_;
  const std::unique_ptr<StripSegment[]> segments_;
  std::vector<int32_t> largest_;
  Matrix matrix_;
  const int32_t* given_ = nullptr;
  int lines_ = 0;
  int64_t terms_ = 0, first_ = -1;
};

template <class Unit>
class Tile {
 public:
  Tile(int64_t rows, int64_t columns, int64_t segments)
      : segments_(segments),
        a_(rows, segments),
        b_(columns, segments),
        totals_(new int64_t[rows][kTileColumns]) {}

  void measure(const Product& product, int32_t* largest) {
    a_.start(product.a, product.rows, product.terms, nullptr);
    a_.round(0);
    std::copy_n(a_.largest(), product.rows, largest);
  }

  void multiply(const Product& product, const int32_t* of_rows, const int32_t* of_columns) {
    a_.start(product.a, product.rows, product.terms, of_rows);
    b_.start(product.b, product.columns, product.terms, of_columns);
    memset(totals_.get(), 0, product.rows * sizeof(totals_[0]));
    const int64_t segments = fast::segments_in(product.terms);
    for (int64_t first = 0; first < segments; first += segments_) {
      a_.round(first), b_.round(first);
      for (int row = 0; row < product.rows; row += kStripLines)
        multiply_strip(product, row, std::min(segments_, segments - first));
    }
    for (int row = 0; row < product.rows; ++row) store(product, row);
  }

 private:
  void multiply_strip(const Product& product, int row, int segments) {
    constexpr int kRows = kLanes == 16 ? 8 : 4;
    const int rows = std::min<int64_t>(product.rows - row, kStripLines), columns = product.columns;
    alignas(kCacheLine) uint32_t sums[kTileColumns / kStripLines][kStripLines][kStripLines] = {};
    for (int segment = 0; segment < segments; ++segment) {
      const StripSegment& a = a_.at(row, segment);
      for (int column = 0; column < columns; column += kStripLines) {
        const StripSegment& b = b_.at(column, segment);
        int i = 0;
        for (; i + kRows / 2 < rows; i += kRows)
          a.multiply<Unit, kRows>(i, b, sums[column / kStripLines]);
        for (; i < rows; ++i) a.multiply<Unit, 1>(i, b, sums[column / kStripLines]);
      }
    }
    for (int i = 0; i < rows; ++i) {
      for (int column = 0; column < columns; column += kStripLines) {
        const uint32_t* own = sums[column / kStripLines][i];
        for (int j = 0; j < kStripLines; ++j)
          totals_[row + i][column + j] += int32_t(own[j] - segments * fast::kGridBits);
      }
    }
  }

  void store(const Product& product, int row) const {
    const int64_t* sums = totals_[row];
    const int columns = product.columns, a = a_.largest()[row];
    const int32_t* b = b_.largest();
    if (product.out.dtype == DType::int64) {
      for (int j = 0; j < columns; ++j) memcpy(product.out.at(row, j), sums + j, sizeof(*sums));
      return;
    }
    float values[kTileColumns];
    int is_unusual = !fast::is_usual(a) || product.terms > fast::kSegmentsInInt32 * fast::kSegment;
    for (int j = 0; j < columns; ++j) {
      values[j] = float(int32_t(sums[j])) * fast::scale_of(a) * fast::scale_of(b[j]);
      is_unusual |= !fast::is_usual(b[j]);
    }
    for (int j = 0; is_unusual && j < columns; ++j)
      values[j] = fast::rounded_total(sums[j], a, b[j]);
    const Product own = product;  // which no store can change
    for (int j = 0; j < columns; ++j) store_result(own, row, j, values[j]);
  }

  const int64_t segments_;
  RoundedLines<Unit> a_, b_;
  const std::unique_ptr<int64_t[][kTileColumns]> totals_;
};

template <class Unit = Int16Pairs>
void run_tiles(const FastPlan& plan, ParallelFor parallel_for, int threads) {
  const Product& first = plan.first;
  const int64_t products = plan.batch_size() + plan.groups.cut_rows();
  const int64_t segments = std::clamp<int64_t>(fast::segments_in(first.terms), 1, kMostSegments);
  const int64_t across = std::max<int64_t>(count_of(first.columns, kTileColumns), 1);
  const double work = double(products) * (first.rows + 16) * (first.columns + 16) * segments;
  threads = int(std::clamp<double>(work / kGrain, 1, threads));
  const int64_t most_rows =
      lesser(kMostBytesOfRows / (2 * fast::kSegment * segments), kMostTileRows);
  const int64_t least_down = products * across < 4 * threads ? threads : 1;
  const int64_t rows =
      kStripLines *
      count_of(first.rows, kStripLines * std::max(count_of(first.rows, most_rows), least_down));
  const int64_t down = count_of(first.rows, rows), count = products * down * across;
  const int64_t claimed = count_of(count, 16 * threads);
  std::atomic<int64_t> next = 0;
  in_parallel(parallel_for, threads, 1, [&](int64_t, int64_t) {
    Tile<Unit> tile(rows, lesser(first.columns, kTileColumns), segments);
    for (int64_t begin; (begin = next.fetch_add(claimed)) < count;) {
      for (int64_t i = begin; i < std::min(count, begin + claimed); ++i) {
        const int64_t index = i / across / down, row = i / across % down * rows;
        const int64_t column = i % across * kTileColumns;
        const Product whole =
            plan.groups.ends ? nth_product(first, plan.batch[0], plan.groups, index) : plan[index];
        if (row >= whole.rows) continue;
        const Product own = whole.part(row, rows, column, kTileColumns);
        if (plan.only_measures) {
          tile.measure(own, plan.largest[0] + row);
        } else if (plan.largest[0]) {
          tile.multiply(own, plan.largest[0] + row, plan.largest[1] + column);
        } else {
          tile.multiply(own, nullptr, nullptr);
        }
      }
    }
  });
}

}  // namespace
