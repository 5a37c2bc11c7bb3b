// What triangular solves, Cholesky and LU share. Each entry takes its updates as a chain of fused
// multiply-adds, by ascending pivot, so no way of cutting the work changes a bit.
#pragma once

#include "call.h"

namespace exact::routines {

// Takes a b from c, where the rows of b and c lie along memory.
template <class T>
struct Update {
  static constexpr int kRows = 4;

  Matrices<T> c, a, b;
  int64_t batch, rows, columns;

  // Rows past the last repeat it.
  template <int Count>
  EXACT_INLINE void subtract(T (&sums)[kRows][Count], int64_t i, int64_t row, int64_t column,
                             int terms) const {
    const T *of_a[kRows], *of_b = b.address(i, 0, 0) + column;
    EXACT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int64_t own = lesser(row + r, rows - 1);
      const T* from = c.address(i, own, 0) + column;
      of_a[r] = a.address(i, own, 0);
      EXACT_EACH_LANE
      for (int j = 0; j < Count; ++j) sums[r][j] = from[j];
    }
    EXACT_UNROLL_ON_GPU
    for (int k = 0; k < terms; ++k, of_b += b.row_stride) {
      EXACT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const T factor = of_a[r][k * a.column_stride];
        EXACT_EACH_LANE
        for (int j = 0; j < Count; ++j) sums[r][j] = libm::fma(-factor, of_b[j], sums[r][j]);
      }
    }
  }

  template <int Count>
  EXACT_INLINE void store(const T (&sums)[kRows][Count], int64_t i, int64_t row,
                          int64_t column) const {
    EXACT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (row + r >= rows) break;
      T* to = c.address(i, row + r, 0) + column;
      EXACT_EACH_LANE
      for (int j = 0; j < Count; ++j) to[j] = sums[r][j];
    }
  }
};

template <class T, int Most>
struct SubtractProduct {
  Update<T> update;
  int32_t terms;
  bool is_upper;  // so that what lies below the diagonal may be left

  EXACT_INLINE void operator()(int64_t index) const {
    const int64_t across = runs_of(update.columns, Most), down = runs_of(update.rows, update.kRows);
    const int64_t strip = index / across, i = strip / down, row = (strip - i * down) * update.kRows;
    const int64_t first = (index - strip * across) * Most;
    if (is_upper && first + Most <= row) return;
    in_lanes<Most>(first, update.columns, [&](auto lanes, int64_t column) EXACT_LAMBDA {
      T sums[Update<T>::kRows][decltype(lanes)::value];
      update.subtract(sums, i, row, column, terms), update.store(sums, i, row, column);
    });
  }
};

// Forward substitution in place: `a` is lower triangular, and `b` is `c`.
template <class T, int Most>
struct Substitute {
  Update<T> update;
  bool is_unit;

  EXACT_INLINE void operator()(int64_t index) const {
    constexpr int kRows = Update<T>::kRows;
    const int64_t across = runs_of(update.columns, Most), i = index / across;
    in_lanes<Most>(index % across * Most, update.columns,
                   [&](auto lanes, int64_t column) EXACT_LAMBDA {
                     for (int row = 0; row < update.rows; row += kRows) {
                       T sums[kRows][decltype(lanes)::value];
                       update.subtract(sums, i, row, column, row);
                       EXACT_UNROLL
                       for (int r = 0; r < kRows; ++r) {
                         if (row + r >= update.rows) break;
                         EXACT_UNROLL
                         for (int k = 0; k < r; ++k) {
                           const T factor = update.a(i, row + r, row + k);
                           EXACT_EACH_LANE
                           for (int j = 0; j < decltype(lanes)::value; ++j)
                             sums[r][j] = libm::fma(-factor, sums[k][j], sums[r][j]);
                         }
                         if (is_unit) continue;
                         const T pivot = update.a(i, row + r, row + r);
                         EXACT_EACH_LANE
                         for (int j = 0; j < decltype(lanes)::value; ++j)
                           sums[r][j] = divide(sums[r][j], pivot);
                       }
                       update.store(sums, i, row, column);
                     }
                   });
  }
};

// The same with a team for each column, where there are too few to keep a GPU busy. With `terms`,
// there is one for each `side` rows, which first takes from those the part of the rows just solved.
template <class T>
struct SubstituteTogether {
  static constexpr int kAtOnce = 16;

  Update<T> update;
  bool is_unit;
  int32_t side, terms;  // which is 0 or `side`

  template <class Backend>
  void run(Backend& backend) const {
    const int64_t teams = update.batch * update.columns * runs_of(update.rows, side);
    backend.teams(*this, teams,
                  {teams < 256 ? 4 * side : side, int64_t(sizeof(T)) * side * (side + 3)});
  }

  template <class Team>
  EXACT_INLINE void operator()(uint64_t item, const Team& team) const {
    const int64_t column = take_digit(item, update.columns), i = take_digit(item, update.batch);
    const int64_t first = item * side;
    const int size = lesser(side, update.rows - first), pitch = side | 1;
    T *square = reinterpret_cast<T*>(team.shared()), *x = square + side * pitch, *solved = x + side;
    // Rows and columns past the last repeat it.
    const auto load = [&](Matrices<T> a, int columns, int64_t of_vector, T* vector) EXACT_LAMBDA {
      const bool is_row = a.row_stride * a.row_stride == 1;
      team.each(int(runs_of(side, kAtOnce)), side, [&](int run, int k) EXACT_LAMBDA {
        T held[kAtOnce];
        const T own = update.c(i, of_vector + lesser_of(k, columns - 1), column);
        const auto other = [&](int n)
                               EXACT_LAMBDA { return lesser_of(run * kAtOnce + n, side - 1); };
        EXACT_UNROLL
        for (int n = 0; n < kAtOnce; ++n) {
          held[n] = a(i, lesser_of(is_row ? k : other(n), size - 1),
                      lesser_of(is_row ? other(n) : k, columns - 1));
        }
        EXACT_UNROLL
        for (int n = 0; n < kAtOnce; ++n)
          square[is_row ? k * pitch + other(n) : other(n) * pitch + k] = held[n];
        if (run == 0) vector[k] = own;
      });
    };
    if (terms) {
      load(update.a.from(first, -terms), terms, -terms, solved);
      team.each(size, [&](int r) EXACT_LAMBDA {
        T sum = update.c(i, first + r, column);
        EXACT_UNROLL_ON_GPU
        for (int k = 0; k < terms; ++k) sum = libm::fma(-square[r * pitch + k], solved[k], sum);
        update.c(i, first + r, column) = sum;
      });
      if (first > 0) return;
    }
    load(update.a, size, 0, x);
    for (int k = 0; k < size; ++k) {
      team.each(size - k, [&](int below) EXACT_LAMBDA {
        const int r = k + below;
        const T own = is_unit ? x[k] : divide(x[k], square[k * pitch + k]);
        below == 0 ? solved[k] = own : x[r] = libm::fma(-square[r * pitch + k], own, x[r]);
      });
    }
    team.each(size, [&](int k) EXACT_LAMBDA { update.c(i, k, column) = solved[k]; });
  }
};

// Solves for the first `width` rows of x, with `triangle`, and takes `below` times those from the
// `rest` of its rows.
template <class Backend, class T>
void eliminate(Backend& backend, Matrices<T> triangle, Matrices<T> below, Matrices<T> x,
               int64_t batch, int width, int64_t rest, int64_t columns, bool is_unit,
               bool is_upper = false) {
  constexpr int kMost = lanes<Backend, T>(2);
  const int64_t across = batch * runs_of(columns, kMost);
  const Update<T> first{x, triangle, x, batch, width, columns};
  if (kOnGpu && across <= 2048) {
    SubstituteTogether<T>{first, is_unit, width, 0}.run(backend);
  } else {
    each(backend, Substitute<T, kMost>{first, is_unit}, across, width * width);
  }
  each(backend,
       SubtractProduct<T, kMost>{
           {x.from(width, 0), below, x, batch, rest, columns}, width, is_upper},
       across * runs_of(rest, Update<T>::kRows), 8 * width);
}

}  // namespace exact::routines
