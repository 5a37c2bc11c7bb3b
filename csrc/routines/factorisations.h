// Triangular solves, Cholesky and LU, a panel of pivots at a time.
#pragma once

#include "elimination.h"

namespace exact::routines {

// The options: whether the matrix is upper triangular, and whether its diagonal counts as ones.
template <class Backend>
void solve_triangular(const Call& call, Backend& backend) {
  constexpr int kPanel = 64, kFewColumns = 16;
  const int64_t size = call['n'];
  call.visit_dtype([&](auto stored) {
    using T = decltype(stored);
    Matrices<T> a = call.matrices<T>(0), x = call.matrices<T>(1);
    if (call.options[0]) {  // it is lower triangular from the last row up
      a = a.from(size - 1, size - 1), x = x.from(size - 1, 0);
      a.row_stride *= -1, a.column_stride *= -1, x.row_stride *= -1;
    }
    for (int64_t first = 0; first < size; first += kPanel) {
      const int width = lesser(kPanel, size - first);
      const Matrices<T> triangle = a.from(first, first), own = x.from(first, 0);
      if (kOnGpu && call['b'] * call['k'] <= kFewColumns) {
        const Update<T> rest{own,      triangle, own, call['b'], first ? size - first : width,
                             call['k']};
        SubstituteTogether<T>{rest, call.options[1] != 0, first ? kPanel : width,
                              first ? kPanel : 0}
            .run(backend);
      } else {
        eliminate(backend, triangle, triangle.from(width, 0), own, call['b'], width,
                  size - first - width, call['k'], call.options[1]);
      }
    }
  });
}

inline constexpr int kPivotsOfPanel = 32;

// The square of a panel. A failure is counted from 1, as in LAPACK.
struct CholeskyPanel {
  Matrices<double> a;
  int32_t* failures;
  int32_t first, width;

  template <class Team>
  EXACT_INLINE void operator()(int64_t i, const Team& team) const {
    for (int k = 0; k < width; ++k) {
      double* row = a.address(i, k, 0);
      const double square = row[k], pivot = libm::sqrt(square);
      team.sync();
      team.each(width - k,
                [&](int j) EXACT_LAMBDA { row[k + j] = j ? row[k + j] / pivot : pivot; });
      if (!(square > 0)) {
        team.each(
            1, [&](int) EXACT_LAMBDA { failures[i] = failures[i] ? failures[i] : first + k + 1; });
      }
      const double* right = row + k + 1;
      double* corner = row + k + 1 + a.row_stride;
      const int64_t stride = a.row_stride;
      team.each(width - k - 1, width - k - 1, [=](int r, int c) EXACT_LAMBDA {
        corner[r * stride + c] = libm::fma(-right[r], right[c], corner[r * stride + c]);
      });
    }
  }
};

// The upper triangle becomes R, with A = R^T R. The failures start as zeros.
template <class Backend>
void cholesky(const Call& call, Backend& backend) {
  const Matrices<double> a = call.matrices<double>(0);
  for (int32_t first = 0; first < call['n']; first += kPivotsOfPanel) {
    const int32_t width = lesser(kPivotsOfPanel, call['n'] - first),
                  rest = call['n'] - first - width;
    const Matrices<double> square = a.from(first, first), right = square.from(0, width);
    backend.teams(CholeskyPanel{square, call.data<int32_t>(1), first, width}, call['b'],
                  {width * width, 0, width * width * width});
    eliminate(backend, square.transposed(), right.transposed(), right, call['b'], width, rest, rest,
              false, true);
  }
}

// The pivot is the first of the largest magnitudes. A NaN counts as the least.
struct LuPanel {
  static constexpr int kSlices = kOnGpu ? 64 : 1;

  struct Candidate {
    double size;
    int64_t row;
  };

  Matrices<double> a;
  int32_t *pivots, *failures;
  int32_t rows, columns, count, first, width;

  template <class Team>
  EXACT_INLINE void operator()(int64_t i, const Team& team) const {
    Candidate* best = reinterpret_cast<Candidate*>(team.shared());
    double* all = a.address(i, 0, 0);
    const int64_t stride = a.row_stride;
    for (int k = first; k < first + width; ++k) {
      const int slices = lesser(kSlices, rows - k);
      team.each(slices, [&](int slice) EXACT_LAMBDA {
        Candidate own{-1, k};
        EXACT_UNROLL_ON_GPU
        for (int row = k + slice; row < rows; row += slices) {
          const double size = libm::fabs(all[row * stride + k]);
          own = size > own.size ? Candidate{size, row} : own;
        }
        best[slice] = own;
      });
      Candidate found = best[0];
      for (int slice = 1; slice < slices; ++slice) {
        const Candidate own = best[slice];
        if (own.size > found.size || (own.size == found.size && own.row < found.row)) found = own;
      }
      double *top = all + k * stride, *other = all + found.row * stride;
      team.each(columns, [=](int j) EXACT_LAMBDA {
        const double own = top[j];
        top[j] = other[j], other[j] = own;
      });
      const double pivot = top[k];
      const int end = first + width;
      team.each(rows - k, [&](int r) EXACT_LAMBDA {
        if (r == 0) {
          pivots[i * count + k] = int32_t(found.row) + 1;
          if (pivot == 0 && failures[i] == 0) failures[i] = k + 1;
          return;
        }
        double* own = top + r * stride;
        const double factor = own[k] = pivot == 0 ? own[k] : divide(own[k], pivot);
        subtract(own + k + 1, factor, top + k + 1, end - k - 1);
      });
    }
  }

  static EXACT_INLINE void subtract(double* __restrict__ row, double factor,
                                    const double* __restrict__ top, int count) {
    EXACT_UNROLL_ON_GPU
    for (int j = 0; j < count; ++j) row[j] = libm::fma(-factor, top[j], row[j]);
  }
};

// With partial pivoting, in LAPACK's form. The failures start as zeros.
template <class Backend>
void lu(const Call& call, Backend& backend) {
  const Matrices<double> a = call.matrices<double>(0);
  const int32_t rows = call['m'], columns = call['n'], count = call['k'];
  require(count == std::min(call['m'], call['n']) && std::max(call['m'], call['n']) <= INT32_MAX,
          "a side may be at most 2^31");
  for (int32_t first = 0; first < count; first += kPivotsOfPanel) {
    const int32_t width = lesser(kPivotsOfPanel, count - first);
    backend.teams(LuPanel{a, call.data<int32_t>(1), call.data<int32_t>(2), rows, columns, count,
                          first, width},
                  call['b'],
                  {std::max(rows, columns), LuPanel::kSlices * 16, int64_t(rows) * width * width});
    const Matrices<double> square = a.from(first, first);
    eliminate(backend, square, square.from(width, 0), square.from(0, width), call['b'], width,
              rows - first - width, columns - first - width, true);
  }
}

// For each row, the row that LAPACK's pivots bring there. A pivot that is out of range moves none.
struct Permute {
  const int32_t* pivots;
  int64_t* order;
  int64_t count, rows;

  EXACT_INLINE void operator()(int64_t i) const {
    int64_t* own = order + i * rows;
    for (int64_t row = 0; row < rows; ++row) own[row] = row;
    for (int64_t k = 0; k < lesser(count, rows); ++k) {
      const int64_t other = pivots[i * count + k] - int64_t(1), kept = own[k];
      if (other >= 0 && other < rows) own[k] = own[other], own[other] = kept;
    }
  }
};

template <class Backend>
void permutation(const Call& call, Backend& backend) {
  each(backend, Permute{call.data<int32_t>(0), call.data<int64_t>(1), call['k'], call['m']},
       call['b'], call['m']);
}

}  // namespace exact::routines
