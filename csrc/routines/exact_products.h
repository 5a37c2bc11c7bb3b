// A float64 matrix product with a bias: the real result, rounded once.
//
// An estimate starts from a pivot of 1.5 times a power of two, which is so large that no sum of
// terms takes it out of its binade. Adding a term then changes the running sum by exactly `step`,
// and the term less `step` is what was lost, to a relative 2^-53. The losses are added up apart,
// and every kFlush terms their sum gives the running sum what that can take, which leaves less than
// an ulp of the pivot. So the estimate is within
//
//   (kFlush + 2) 2^-53 (sum |loss| + (terms / kFlush + 1) ulp(pivot)),
//
// and exact if nothing was lost. A product below 2^-960 may lose 2^-1074 unseen.
#pragma once

#include "call.h"
#include "team_sums.h"

namespace exact::routines {

// For each line its largest magnitude, which is negated if it has a tiny element, and infinite if
// it has a NaN.
struct BoundLines {
  static constexpr int kSlices = 32;

  Matrices<double> lines;
  int64_t count, terms;
  double* bounds;

  static EXACT_INLINE uint64_t key(double x) { return bits_of(x) * 2; }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const double* line = lines.address(item / count, item % count, 0);
    uint64_t* keys = reinterpret_cast<uint64_t*>(team.shared());
    const int slices = kOnGpu ? kSlices : 1;
    team.each(slices, [&](int slice) EXACT_LAMBDA {
      uint64_t most = 0, is_tiny = 0;
      for (int64_t k = slice; k < terms; k += slices) {
        const uint64_t own = key(line[k * lines.column_stride]);
        most = own > most ? own : most, is_tiny |= own - 1 < key(0x1p-480);
      }
      keys[slice] = most | is_tiny;
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      uint64_t most = 0, any = 0;
      for (int i = 0; i < slices; ++i) most = keys[i] > most ? keys[i] : most, any |= keys[i];
      const uint64_t infinity = Format<double>::kExponent;
      bounds[item] = bit_cast<double>((most / 2 < infinity ? most / 2 : infinity) | any << 63);
    });
  }
};

struct WideProduct {
  static constexpr int kFlush = 256;

  Matrices<double> a, b, bias, out;
  int64_t batch, rows, columns, terms;
  const double *of_rows, *of_columns;

  struct Terms {
    const double *a, *b;
    int64_t a_stride, b_stride, count;
    double bias;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      sum.add(bias, 1.0);
      EXACT_UNROLL_ON_GPU
      for (int64_t k = 0; k < count; ++k) sum.add(a[k * a_stride], b[k * b_stride]);
    }
  };

  EXACT_INLINE double addend(int64_t i, int64_t row, int64_t column) const {
    return bias.data ? bias(i, row, column) : 0;
  }

  // If it is not finite, neither is the estimate.
  EXACT_INLINE double pivot(int64_t i, int64_t row, int64_t column) const {
    const double size = libm::fabs(of_rows[i * rows + row] * of_columns[i * columns + column]);
    const double bound = 9 * (size * double(terms) + libm::fabs(addend(i, row, column))) + 0x1p-900;
    return bit_cast<double>(bits_of(bound) & Format<double>::kExponent) * 1.5;
  }

  static EXACT_INLINE void add(double a, double b, double& high, double& low, double& lost) {
    const double next = libm::fma(a, b, high), loss = libm::fma(a, b, high - next);
    high = next, low += loss, lost += libm::fabs(loss);
  }

  static EXACT_INLINE void flush(double& high, double& low) {
    const double next = high + low;
    low -= next - high, high = next;
  }

  // `chains` estimates have been merged into this one.
  EXACT_INLINE void store(int64_t i, int64_t row, int64_t column, double high, double low,
                          double lost, int chains) const {
    const double own = pivot(i, row, column);
    add(addend(i, row, column), 1, high, low, lost);
    const double left = double(terms / kFlush + chains) * 0x1p-52 * own;
    const bool has_tiny = (of_rows[i * rows + row] < 0) | (of_columns[i * columns + column] < 0);
    const double error = (lost == 0 ? 0 : (2 * kFlush + chains) * 0x1p-53 * (lost + left)) +
                         (has_tiny ? double(terms + 2) * 0x1p-1022 : 0);
    const double lower = (high - own) + (low - error), upper = (high - own) + (low + error);
    double* to = out.address(i, row, column);
    if (lower == upper) {
      *to = lower;
    } else {
      redo(terms_of(i, row, column), to);
    }
  }

  EXACT_INLINE Terms terms_of(int64_t i, int64_t row, int64_t column) const {
    return {a.address(i, row, 0),  b.address(i, 0, column), a.column_stride, b.row_stride, terms,
            addend(i, row, column)};
  }

  static EXACT_RARE void redo(Terms terms, double* to) { store_dot(terms, DType::float64, to); }
};

// For a right operand whose rows lie along memory. A team has a strip of its columns.
template <int Most>
struct WideTiles {
  static constexpr int kRows = kOnGpu ? 4 : 2, kTiles = kOnGpu ? 8 : 64, kStrips = kOnGpu ? 32 : 1;
  static constexpr int kLeastBlocks = 2;

  WideProduct product;

  EXACT_INLINE int64_t down() const { return runs_of(product.rows, kRows * kTiles); }
  EXACT_INLINE int64_t across() const { return runs_of(product.columns, Most * kStrips); }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t i = item / (down() * across()), top = item / across() % down() * kTiles;
    const int64_t left = item % across() * kStrips;
    team.each(kTiles * kStrips, [&](int own) EXACT_LAMBDA {
      const int64_t row = (top + own / kStrips) * kRows, first = (left + own % kStrips) * Most;
      if (row >= product.rows || first >= product.columns) return;
      in_lanes<Most>(first, product.columns, [&](auto lanes, int64_t column) EXACT_LAMBDA {
        run<decltype(lanes)::value>(i, row, column);
      });
    });
  }

  template <int Count>
  EXACT_INLINE void run(int64_t i, int64_t row, int64_t column) const {
    const WideProduct& p = product;
    double high[kRows][Count], low[kRows][Count] = {}, lost[kRows][Count] = {};
    const double *a[kRows], *b = p.b.address(i, 0, column);
    EXACT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      a[r] = p.a.address(i, lesser(row + r, p.rows - 1), 0);
      for (int c = 0; c < Count; ++c)
        high[r][c] = p.pivot(i, lesser(row + r, p.rows - 1), column + c);
    }
    for (int64_t first = 0; first < p.terms; first += p.kFlush) {
      const int64_t end = lesser(p.terms, first + p.kFlush);
      EXACT_UNROLL_ON_GPU
      for (int64_t k = first; k < end; ++k, b += p.b.row_stride) {
        EXACT_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const double own = a[r][k * p.a.column_stride];
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) p.add(own, b[c], high[r][c], low[r][c], lost[r][c]);
        }
      }
      EXACT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) p.flush(high[r][c], low[r][c]);
      }
    }
    double all[3][kRows][Count];  // which a loop can index, while the others stay in registers
    memcpy(all[0], high, sizeof(high)), memcpy(all[1], low, sizeof(low));
    memcpy(all[2], lost, sizeof(lost));
    const int count = Count * lesser(kRows, p.rows - row);
    EXACT_KEEP_LOOP
    for (int n = 0; n < count; ++n) {
      const int r = n / Count, c = n % Count;
      p.store(i, row + r, column + c, all[0][r][c], all[1][r][c], all[2][r][c], 1);
    }
  }
};

// For few results, or lines that all lie along memory. A team has one result.
template <int Count>
struct WideDots {
  static constexpr int kLeastBlocks = 3;

  WideProduct product;
  int32_t members;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const WideProduct& p = product;
    const int64_t column = item % p.columns, row = item / p.columns % p.rows;
    const int64_t i = item / p.columns / p.rows, chains = members * Count;
    const double pivot = p.pivot(i, row, column), *a = p.a.address(i, row, 0),
                 *b = p.b.address(i, 0, column);
    auto* parts = reinterpret_cast<double (*)[3][Count]>(team.shared());
    team.each(members, [&](int member) EXACT_LAMBDA {
      double high[Count], low[Count] = {}, lost[Count] = {};
      for (double& own : high) own = pivot;
      const auto add = [&](int64_t k, int c) EXACT_LAMBDA {
        p.add(a[(k + c) * p.a.column_stride], b[(k + c) * p.b.row_stride], high[c], low[c],
              lost[c]);
      };
      int64_t k = member * Count;
      while (k + Count <= p.terms) {
        EXACT_UNROLL_ON_GPU
        for (int64_t end = lesser(p.terms, k + p.kFlush * chains); k + Count <= end; k += chains) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) add(k, c);
        }
        for (int c = 0; c < Count; ++c) p.flush(high[c], low[c]);
      }
      for (int c = 0; k + c < p.terms; ++c) add(k, c);
      for (int c = 0; c < Count; ++c)
        parts[member][0][c] = high[c] - pivot, parts[member][1][c] = low[c],
        parts[member][2][c] = lost[c];
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      double sums[3] = {pivot, 0, 0};
      for (int n = 0; n < chains; ++n) {
        for (int which = 0; which < 3; ++which) sums[which] += parts[n / Count][which][n % Count];
      }
      p.store(i, row, column, sums[0], sums[1], sums[2], chains);
    });
  }
};

// For few results of very many terms, where a pivot would leave too few bits. A team has a part of
// one result.
template <int Count>
struct AddPartsOfDots {
  static constexpr int kLeastBlocks = 4;

  WideProduct product;
  DotEstimate* parts;
  int64_t count, length;  // of the parts of a result
  int32_t members;

  EXACT_INLINE WideProduct::Terms terms_of(uint64_t result, double*& to) const {
    const int64_t column = take_digit(result, product.columns),
                  row = take_digit(result, product.rows);
    to = product.out.address(result, row, column);
    return product.terms_of(result, row, column);
  }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    double* to;
    const WideProduct::Terms terms = terms_of(item / count, to);
    const int64_t first = item % count * length, end = lesser(terms.count, first + length);
    const DotEstimate sum = merged<DotEstimate>(team, members, [&](int member) EXACT_LAMBDA {
      double lanes[4][Count] = {};
      const auto lane = [&](int c) EXACT_LAMBDA {
        return DotEstimate{{lanes[0][c], lanes[1][c], lanes[2][c]}, lanes[3][c]};
      };
      const auto add = [&](int64_t k, int c) EXACT_LAMBDA {
        DotEstimate own = lane(c);
        own.add(terms.a[(k + c) * terms.a_stride], terms.b[(k + c) * terms.b_stride]);
        lanes[0][c] = own.sum.high, lanes[1][c] = own.sum.low, lanes[2][c] = own.sum.error,
        lanes[3][c] = own.special;
      };
      int64_t k = first + member * Count;
      EXACT_UNROLL_ON_GPU
      for (; k <= end - Count; k += members * Count) {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) add(k, c);
      }
      for (int c = 0; c < Count - 1 && k + c < end; ++c) add(k, c);
      DotEstimate all = lane(0);
      for (int c = 1; c < Count; ++c) all.merge(lane(c));
      return all;
    });
    team.each(1, [&](int) EXACT_LAMBDA { parts[item] = sum; });
  }
};

template <int Count>
struct MergePartsOfDots : AddPartsOfDots<Count> {
  template <class Team>
  EXACT_INLINE void operator()(int64_t result, const Team& team) const {
    DotEstimate sum = merged<DotEstimate>(
        team, this->members, this->count,
        [&](int64_t k) EXACT_LAMBDA { return this->parts[result * this->count + k]; });
    team.each(1, [&](int) EXACT_LAMBDA {
      double* to;
      const WideProduct::Terms terms = this->terms_of(result, to);
      sum.add(terms.bias, 1), store_dot(sum, terms, DType::float64, to);
    });
  }
};

template <class Backend>
void add_long_dots(const Call& call, Backend& backend, const WideProduct& product) {
  constexpr int kLanes = lanes<Backend, double>(2), kMembers = kOnGpu ? 256 : 1;
  const int64_t results = product.batch * product.rows * product.columns;
  const int64_t length =
      std::max<int64_t>(4096, product.terms / runs_of(kOnGpu ? 1024 : 64, results));
  const int64_t count = runs_of(product.terms, length);
  const AddPartsOfDots<kLanes> kernel{product, call.allocate<DotEstimate>(results * count), count,
                                      length, kMembers};
  constexpr int64_t kBytes = kMembers * sizeof(DotEstimate);
  backend.teams(kernel, results * count, {kMembers, kBytes, 8 * length});
  backend.teams(MergePartsOfDots<kLanes>{kernel}, results, {kMembers, kBytes, 32 * count});
}

template <class Backend>
void float64_product(const Call& call, Backend& backend) {
  const int64_t batch = call['b'], rows = call['m'], columns = call['n'], terms = call['k'];
  double* bounds = call.allocate<double>(batch * (rows + columns));
  const WideProduct product{call.matrices<double>(0),
                            call.matrices<double>(1),
                            call.matrices<double>(2),
                            call.matrices<double>(3),
                            batch,
                            rows,
                            columns,
                            terms,
                            bounds,
                            bounds + batch * rows};
  const int64_t results = batch * rows * columns;
  if (terms > 1 << 14 && results <= (kOnGpu ? 256 : 4))
    return add_long_dots(call, backend, product);
  const TeamSize size{BoundLines::kSlices, 8 * BoundLines::kSlices, terms};
  backend.teams(BoundLines{product.a, rows, terms, bounds}, batch * rows, size);
  backend.teams(BoundLines{product.b.transposed(), columns, terms, bounds + batch * rows},
                batch * columns, size);

  constexpr int kLanes = lanes<Backend, double>(2);
  const bool are_few =
      terms >= 64 && (columns < 4 || (kOnGpu && results < 8 * terms && results < 1 << 15));
  if (are_few || (product.b.column_stride != 1 && columns > 1)) {
    const int members = kOnGpu ? terms > 1 << 14 ? 256 : 32 : 1;
    return backend.teams(WideDots<kLanes>{product, members}, results,
                         {members, 24 * members * kLanes, terms});
  }
  const WideTiles<kOnGpu ? 2 : kLanes> kernel{product};
  backend.teams(kernel, batch * kernel.down() * kernel.across(), {256, 0, 256 * terms});
}

}  // namespace exact::routines
