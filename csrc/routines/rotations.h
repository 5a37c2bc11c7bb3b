// The implicit QR algorithm, for the eigenvalues of a tridiagonal matrix or the singular values of
// a bidiagonal one (Golub and Van Loan, 8.3 and 8.6).
//
// An entry counts as zero from 2^-53 of the largest one down. Each sweep runs down the last block
// that has no zero beside its diagonal, with Wilkinson's shift. A matrix of side n takes about 2 n
// sweeps, and fails after 30 n. Each team works out all the rotations for itself, and applies them
// to a strip of the vectors, which are rows.
#pragma once

#include "call.h"

namespace exact::routines {

struct Rotation {
  double c, s;

  // Takes (f, g) to (size, 0).
  static EXACT_INLINE Rotation of(double f, double g, double& size) {
    double squares = libm::fma(f, f, g * g), unit = 1;
    if (__builtin_expect(squares < 0x1p-900, 0)) {
      f *= 0x1p600, g *= 0x1p600, unit = 0x1p-600, squares = libm::fma(f, f, g * g);
      if (squares == 0) return size = 0, Rotation{1, 0};
    }
    // The quotient does not wait for the root.
    const double norm = libm::sqrt(squares), inverse = norm * (1 / squares);
    size = norm * unit;
    return {f * inverse, g * inverse};
  }

  EXACT_INLINE double first(double x, double y) const { return libm::fma(c, x, s * y); }
  EXACT_INLINE double second(double x, double y) const { return libm::fma(-s, x, c * y); }
};

// The eigenvalue of [a b; b c] that is nearer to c.
EXACT_INLINE double nearer_eigenvalue(double a, double b, double c) {
  const double half = (a - c) / 2, size = libm::sqrt(libm::fma(half, half, b * b));
  return size == 0 ? c : c - b * (b / (half < 0 ? half - size : half + size));
}

// Sweeps over the rows `low` to `high`, with the diagonal d and e beside it.
struct Band {
  double *d, *e;
  Rotation* rotations;
  int low, high;

  EXACT_INLINE void sweep_symmetric() const {
    double top = d[low], side = e[low];
    double x = top - nearer_eigenvalue(d[high - 1], e[high - 1], d[high]), bulge = side;
    for (int k = low; k < high; ++k) {
      const double bottom = d[k + 1], next = k + 1 < high ? e[k + 1] : 0;
      double size;
      const Rotation r = rotations[k] = Rotation::of(x, bulge, size);
      if (k > low) e[k - 1] = size;
      const double mixed = libm::fma(r.s, bottom - top, r.c * (side + side)), moved = r.s * mixed;
      d[k] = top + moved, top = bottom - moved;
      x = libm::fma(r.c, mixed, -side), bulge = r.s * next, side = r.c * next;
    }
    d[high] = top, e[high - 1] = x;
  }

  EXACT_INLINE void sweep_bidiagonal(bool keeps_left) const {
    const double above = high - 1 > low ? e[high - 2] : 0, a = d[high - 1], b = e[high - 1];
    const double shift = nearer_eigenvalue(libm::fma(a, a, above * above), a * b,
                                           libm::fma(d[high], d[high], b * b));
    double top = d[low], side = e[low], f = libm::fma(top, top, -shift), bulge = top * side;
    for (int k = low; k < high; ++k) {
      const double bottom = d[k + 1], next = k + 1 < high ? e[k + 1] : 0;
      double size;
      const Rotation right = Rotation::of(f, bulge, size);
      if (k > low) e[k - 1] = size;
      const Rotation left = Rotation::of(right.first(top, side), right.s * bottom, d[k]);
      const double upper = right.second(top, side), lower = right.c * bottom;
      f = left.first(upper, lower), top = left.second(upper, lower);
      bulge = left.s * next, side = left.c * next;
      rotations[k] = keeps_left ? left : right;
    }
    d[high] = top, e[high - 1] = f;
  }

  // Demmel and Kahan's, which moves a zero of the diagonal to its end.
  EXACT_INLINE void sweep_without_shift(bool keeps_left) const {
    Rotation right{1, 0}, left{1, 0};
    for (int k = low; k < high; ++k) {
      double size;
      right = Rotation::of(d[k] * right.c, e[k], size);
      if (k > low) e[k - 1] = left.s * size;
      left = Rotation::of(left.c * size, d[k + 1] * right.s, d[k]);
      rotations[k] = keeps_left ? left : right;
    }
    const double last = d[high] * right.c;
    d[high] = last * left.c, e[high - 1] = last * left.s;
  }
};

struct Diagonalise {
  static constexpr int kStrip = kOnGpu ? 128 : 512, kLanes = kOnGpu ? 1 : kStrip,
                       kMostShared = 1300;
  static constexpr int kBatch = kOnGpu ? 16 : 1;  // of loads in flight

  struct State {
    double tolerance;
    int32_t low[2], high[2];  // of the last two sweeps
  };

  const double *diagonal, *beside;
  double *values, *vectors[2];
  int32_t* failures;
  double* spare;  // 6 n for each team, if that is too much for shared memory
  int64_t widths[2];
  int32_t size;
  bool is_bidiagonal;

  EXACT_INLINE int64_t strips_of_left() const { return runs_of(widths[0], kStrip); }
  EXACT_INLINE int64_t strips() const {
    return widths[0] + widths[1] ? strips_of_left() + runs_of(widths[1], kStrip) : 1;
  }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t i = item / strips(), strip = item % strips();
    const bool is_left = strip < strips_of_left();
    const int64_t width = is_left ? widths[0] : widths[1];
    const int64_t start = (strip - (is_left ? 0 : strips_of_left())) * kStrip;
    double* rows = (is_left ? vectors[0] : vectors[1]) + i * size * width + start;
    State& state = *reinterpret_cast<State*>(team.shared());
    double* d = spare ? spare + item * 6 * size : reinterpret_cast<double*>(&state + 1);
    Band band{d, d + size, reinterpret_cast<Rotation*>(d + 2 * size), 0, size - 1};
    team.each(size, [&](int k) EXACT_LAMBDA {
      d[k] = diagonal[i * size + k], band.e[k] = beside[i * size + k];
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      double largest = 0;
      for (int k = 0; k < 2 * size - 1; ++k)
        largest = libm::fabs(d[k]) > largest ? libm::fabs(d[k]) : largest;
      state.tolerance = largest * 0x1p-53;
    });
    // While the others apply a sweep's rotations, a member of a warp of its own finds the next.
    const int columns = int(lesser(kStrip, width - start)), turners = int(runs_of(columns, kLanes));
    const int finder = kOnGpu ? int(runs_of(turners, 32)) * 32 : turners;
    Rotation* const rotations = band.rotations;
    for (int64_t sweeps = 0;; ++sweeps) {
      const bool goes_on = band.high > 0 && sweeps < 30 * int64_t(size);
      const int turn = sweeps % 2;
      Band next = band;
      next.rotations = rotations + turn * size;
      team.each(finder + 1, [&](int member) EXACT_LAMBDA {
        if (member == finder && goes_on) sweep(next, state, turn, is_left);
        if (member < turners && sweeps > 0)
          rotate(band, rows + member, width, kOnGpu ? 1 : columns);
      });
      if (!goes_on) break;
      band = next, band.low = state.low[turn], band.high = state.high[turn];
    }
    team.each(strip == 0 ? size : 0, [&](int k) EXACT_LAMBDA {
      values[i * size + k] = d[k];
      if (k == 0) failures[i] = band.high;
    });
  }

  EXACT_INLINE void sweep(Band band, State& state, int turn, bool is_left) const {
    const double tolerance = state.tolerance;
    const auto is_zero = [=](double x) EXACT_LAMBDA { return !(libm::fabs(x) > tolerance); };
    while (band.high > 0 && is_zero(band.e[band.high - 1])) --band.high;
    bool is_singular = is_zero(band.d[band.high]);
    EXACT_UNROLL_ON_GPU
    for (band.low = band.high; band.low > 0 && !is_zero(band.e[band.low - 1]);)
      is_singular |= is_zero(band.d[--band.low]);
    state.low[turn] = band.low, state.high[turn] = band.high;
    if (band.high == 0) return;
    if (!is_bidiagonal) return band.sweep_symmetric();
    if (!is_singular) return band.sweep_bidiagonal(is_left);
    for (int k = band.low; k <= band.high; ++k) band.d[k] = is_zero(band.d[k]) ? 0 : band.d[k];
    band.sweep_without_shift(is_left);
  }

  static EXACT_INLINE void rotate(const Band& band, double* rows, int64_t width, int lanes) {
    double carried[kLanes];
    for (int j = 0; j < lanes; ++j) carried[j] = rows[band.low * width + j];
    for (int first = band.low; first < band.high; first += kBatch) {
      const int count = kBatch == 1 ? 1 : lesser(kBatch, band.high - first);
      Rotation own[kBatch];
      EXACT_UNROLL
      for (int n = 0; n < kBatch; ++n) own[n] = band.rotations[first + lesser(n, count - 1)];
      double* top = rows + first * width;
      for (int j = 0; j < lanes; ++j) {
        double next[kBatch], kept = carried[j];
        EXACT_UNROLL
        for (int n = 0; n < kBatch; ++n) next[n] = top[(lesser(n, count - 1) + 1) * width + j];
        EXACT_UNROLL
        for (int n = 0; n < kBatch; ++n) {
          if (kBatch > 1 && n >= count) break;
          top[n * width + j] = own[n].first(kept, next[n]), kept = own[n].second(kept, next[n]);
        }
        carried[j] = kept;
      }
    }
    for (int j = 0; j < lanes; ++j) rows[band.high * width + j] = carried[j];
  }
};

// The option says whether the matrix is bidiagonal. The values come in no order, and with any sign.
template <class Backend>
void diagonalise(const Call& call, Backend& backend) {
  const int64_t size = call['n'];
  require(size > 0 && size <= 1 << 24, "a side must lie between 1 and 2^24");
  Diagonalise kernel{call.data<double>(0),   call.data<double>(1),
                     call.data<double>(2),   {call.data<double>(3), call.data<double>(4)},
                     call.data<int32_t>(5),  nullptr,
                     {call['u'], call['v']}, int32_t(size),
                     call.options[0] != 0};
  const int64_t items = call['b'] * kernel.strips();
  if (size > kernel.kMostShared) kernel.spare = call.allocate<double>(items * 6 * size);
  backend.teams(
      kernel, items,
      {lesser(kernel.kStrip, std::max(call['u'], call['v'])) + 32,
       int64_t(sizeof(Diagonalise::State)) + (kernel.spare ? 0 : 48 * size), 64 * size * size});
}

}  // namespace exact::routines
