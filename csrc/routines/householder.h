// Householder's reflections, I - tau v v^T, in float64 and with LAPACK's signs.
//
// A dot product is kSlices chains of fused multiply-adds, by position modulo kSlices, which are
// then added in order. Python pads both sides of a matrix to a multiple of that with zeros, and
// scales it so that its largest entry is about 1.
#pragma once

#include "call.h"

namespace exact::routines {

inline constexpr int kSlices = 8;

// For each matrix, `count` vectors of `length`, which start as zeros.
struct Reflectors {
  double *vectors, *taus;
  int64_t count, length;

  EXACT_INLINE double* vector(int64_t i, int64_t k) const {
    return vectors + (i * count + k) * length;
  }
  EXACT_INLINE double& tau(int64_t i, int64_t k) const { return taus[i * count + k]; }
};

// Finds the reflection that clears column k below the row `top`, and applies it to that column. A
// tail below 2^-450 counts as zeros.
struct FindReflector {
  static constexpr int kChains = 64;

  Matrices<double> a;
  Reflectors out;
  int32_t k, top;

  template <class Team>
  EXACT_INLINE void operator()(int64_t i, const Team& team) const {
    double *column = a.address(i, top, k), *v = out.vector(i, k) + top;
    double* sums = reinterpret_cast<double*>(team.shared());
    const int64_t stride = a.row_stride;
    const int length = int(out.length - top), chains = lesser(kChains, length - 1);
    const double first = column[0];
    team.each(chains, [=](int chain) EXACT_LAMBDA {
      double sum = 0;
      EXACT_UNROLL_ON_GPU
      for (int j = chain + 1; j < length; j += kChains)
        sum = libm::fma(column[j * stride], column[j * stride], sum);
      sums[chain] = sum;
    });
    double squares = 0;
    for (int chain = 0; chain < chains; ++chain) squares += sums[chain];
    const bool is_clear = squares < 0x1p-900;
    const double size = libm::sqrt(libm::fma(first, first, squares));
    const double beta = is_clear ? first : first < 0 ? size : -size;
    team.each(length, [&](int j) EXACT_LAMBDA {
      v[j] = j == 0 ? 1 : is_clear ? 0 : divide(column[j * stride], first - beta);
      column[j * stride] = j == 0 ? beta : 0;
      if (j == 0) out.tau(i, k) = is_clear ? 0 : (beta - first) / beta;
    });
  }
};

// Applies `count` reflections, from number `first` on in steps of `step`, to the columns from
// `left` on. With `IsAlongMemory`, it is the columns that lie along memory, and else the rows.
template <bool IsAlongMemory>
struct Reflect {
  static constexpr int kColumns = kOnGpu ? IsAlongMemory ? 16 : 32 : IsAlongMemory ? 4 : 128;
  static constexpr int kLanes = kOnGpu ? 1 : IsAlongMemory ? kSlices : kColumns;
  static constexpr int kBatch = kOnGpu ? 8 : 1;  // of loads in flight

  Matrices<double> a;
  Reflectors reflectors;
  int32_t first, count, step, left, columns;

  EXACT_INLINE int64_t strips() const { return runs_of(columns, kColumns) - left / kColumns; }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t i = item / strips();
    const int start = (left / kColumns + int(item % strips())) * kColumns;
    auto* sums = reinterpret_cast<double (*)[kColumns]>(team.shared());
    const int64_t stride = IsAlongMemory ? 1 : a.row_stride;
    const int length = int(reflectors.length);
    for (int n = 0, k = first; n < count; ++n, k += step) {
      const double *v = reflectors.vector(i, k), tau = reflectors.tau(i, k);
      const int top = k / kSlices * kSlices;
      // A member's lanes are neighbours in memory: columns of one slice, or slices of one column.
      const auto each_member = [&](auto visit) EXACT_LAMBDA {
        team.each(kSlices * kColumns / kLanes, [&](int member) EXACT_LAMBDA {
          const int own = member * kLanes;
          const int slice = IsAlongMemory ? own % kSlices : own / kColumns;
          const int column = IsAlongMemory ? own / kSlices : own % kColumns;
          const bool has_work = start + column + (IsAlongMemory ? 0 : kLanes - 1) >= left;
          if (has_work && start + column < columns)
            visit(slice, column, a.address(i, slice, start + column), v + slice);
        });
      };
      const int lanes = kOnGpu || IsAlongMemory ? kLanes : int(lesser(kLanes, columns - start));
      constexpr int kDown = IsAlongMemory, kAcross = !IsAlongMemory;
      each_member([&](int slice, int column, const double* x, const double* own) EXACT_LAMBDA {
        double sum[kLanes] = {};
        EXACT_UNROLL_ON_GPU
        for (int row = top; row < length; row += kSlices) {
          EXACT_EACH_LANE
          for (int j = 0; j < lanes; ++j)
            sum[j] = libm::fma(own[row + j * kDown], x[row * stride + j], sum[j]);
        }
        for (int j = 0; j < lanes; ++j) sums[slice + j * kDown][column + j * kAcross] = sum[j];
      });
      each_member([&](int, int column, double* x, const double* own) EXACT_LAMBDA {
        double factor[kLanes];
        for (int j = 0; j < lanes; ++j) {
          double sum = sums[0][column + j * kAcross];
          for (int slice = 1; slice < kSlices; ++slice) sum += sums[slice][column + j * kAcross];
          factor[j] = start + column + j * kAcross < left ? 0 : tau * sum;
        }
        for (int row = top; row < length; row += kSlices * kBatch) {
          EXACT_EACH_LANE
          for (int j = 0; j < lanes; ++j) {
            const auto moved = [&](int at) EXACT_LAMBDA {
              const double old = x[at * stride + j];
              return factor[j] == 0 ? old : libm::fma(-own[at + j * kDown], factor[j], old);
            };
            if constexpr (kBatch == 1) {
              x[row * stride + j] = moved(row);
            } else {
              double next[kBatch];
              EXACT_UNROLL
              for (int r = 0; r < kBatch; ++r)
                next[r] = moved(lesser(row + r * kSlices, length - kSlices));
              EXACT_UNROLL
              for (int r = 0; r < kBatch; ++r) {
                if (row + r * kSlices < length) x[(row + r * kSlices) * stride + j] = next[r];
              }
            }
          }
        }
      });
    }
  }

  template <class Backend>
  void run(Backend& backend, int64_t batch) const {
    backend.teams(*this, batch * strips(),
                  {kSlices * kColumns, 8 * kSlices * kColumns,
                   4 * count * (reflectors.length - first * (step > 0))});
  }
};

inline void require_padded(const Call& call) {
  require(call['m'] % kSlices == 0 && call['k'] <= call['m'] &&
              std::max(call['m'], call['n']) <= 1 << 30,
          "a side must be padded, and may be at most 2^30");
}

// To upper triangular form; to bidiagonal form, with reflections from the right too; or a symmetric
// matrix to tridiagonal form, whose lower triangle counts.
template <class Backend>
void reduce(const Call& call, Backend& backend) {
  const bool is_symmetric = call.options[0];
  require_padded(call);
  require(call['n'] % kSlices == 0 && call['k'] + is_symmetric <= std::min(call['m'], call['n']) &&
              call['j'] < call['n'] && (!is_symmetric || call['m'] == call['n']),
          "there are too many reflections");
  const Matrices<double> a = call.matrices<double>(0);
  const int32_t rows = call['m'], columns = call['n'];
  const Reflectors left{call.data<double>(1), call.data<double>(2), call['k'], rows};
  const Reflectors right{call.data<double>(3), call.data<double>(4), call['j'], columns};
  const auto find = [&](const FindReflector& kernel) {
    backend.teams(kernel, call['b'],
                  {kernel.out.length, 8 * kernel.kChains, 8 * kernel.out.length});
  };
  for (int32_t k = 0; k < left.count; ++k) {
    find({a, left, k, k + is_symmetric});
    Reflect<false>{a, left, k, 1, 1, k + 1, columns}.run(backend, call['b']);
    if (!is_symmetric && k >= right.count) continue;
    if (!is_symmetric) find({a.transposed(), right, k, k + 1});
    Reflect<true>{a.transposed(), is_symmetric ? left : right, k, 1, 1, k + 1, rows}.run(backend,
                                                                                         call['b']);
  }
}

// Multiplies columns, which are stored as rows, by Q, which is the product of the reflections, or
// with the option by its transpose.
template <class Backend>
void reflect(const Call& call, Backend& backend) {
  require_padded(call);
  const int32_t count = call['k'], step = call.options[0] ? 1 : -1;
  const Reflectors all{call.data<double>(0), call.data<double>(1), count, call['m']};
  Reflect<true>{call.matrices<double>(2).transposed(),
                all,
                step > 0 ? 0 : count - 1,
                count,
                step,
                0,
                int32_t(call['n'])}
      .run(backend, call['b']);
}

}  // namespace exact::routines
