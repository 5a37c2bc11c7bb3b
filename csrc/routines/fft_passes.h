// Stockham's passes, by decimation in frequency, on short lines in a team's memory.
#pragma once

#include "../math/wide/trigonometry.h"
#include "call.h"

namespace exact::routines {

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T real, imaginary;

  EXACT_INLINE Complex operator+(const Complex& b) const {
    return {real + b.real, imaginary + b.imaginary};
  }
  EXACT_INLINE Complex operator-(const Complex& b) const {
    return {real - b.real, imaginary - b.imaginary};
  }
  EXACT_INLINE Complex operator*(T b) const { return {real * b, imaginary * b}; }
  EXACT_INLINE Complex operator*(const Complex& b) const {
    return {libm::fma(real, b.real, -(imaginary * b.imaginary)),
            libm::fma(real, b.imaginary, imaginary * b.real)};
  }
  EXACT_INLINE Complex plus(const Complex& b, T factor) const {
    return {libm::fma(b.real, factor, real), libm::fma(b.imaginary, factor, imaginary)};
  }
  EXACT_INLINE Complex times_i() const { return {-imaginary, real}; }
  EXACT_INLINE Complex swapped() const { return {imaginary, real}; }
};

// e^(-2 pi i k / order) for each k, as the product of two of them in pairs, rounded once.
template <class T>
struct FindRoots {
  static constexpr int kSide = 32, kRun = kSide * kSide;

  Complex<T>* roots;
  int64_t order;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    auto* parts = reinterpret_cast<wide::Pair(*)[2 * kSide]>(team.shared());
    const int count = int(lesser(kRun, order - item * kRun));
    team.each(4 * kSide, [&](int i) EXACT_LAMBDA {
      const int j = i % (2 * kSide), is_sine = i / (2 * kSide);
      const double k = j < kSide ? j : double(item * kRun) + (j - kSide) * kSide;
      parts[is_sine][j] =
          wide::HalfTurns::of(wide::Pair(-2 * k) / double(order), is_sine ? 0 : 0.5).sine();
    });
    Complex<T>* out = roots + item * kRun;
    team.each(count, [=](int i) EXACT_LAMBDA {
      const int low = i % kSide, high = kSide + i / kSide;
      const wide::Pair *cosines = parts[0], *sines = parts[1];
      if constexpr (sizeof(T) == 4) {
        const Complex<double> own = Complex<double>{cosines[low].high + cosines[low].low,
                                                    sines[low].high + sines[low].low} *
                                    Complex<double>{cosines[high].high + cosines[high].low,
                                                    sines[high].high + sines[high].low};
        out[i] = {cleared(own.real), cleared(own.imaginary)};
      } else {
        out[i] = {cleared((cosines[low] * cosines[high] - sines[low] * sines[high]).high),
                  cleared((cosines[low] * sines[high] + sines[low] * cosines[high]).high)};
      }
    });
  }

  // A quarter turn gives a true zero.
  static EXACT_INLINE T cleared(double x) { return libm::fabs(x) < 0x1p-45 ? 0 : T(x); }
};

// Lines side by side, with the real parts apart from the imaginary ones.
template <class T>
struct Planes {
  T *real, *imaginary;

  // A GPU leaves gaps, or elements that are a power of two apart would share a bank.
  static constexpr EXACT_INLINE int place(int i) { return kOnGpu ? i + (uint32_t(i) >> 5) : i; }

  EXACT_INLINE Complex<T> operator[](int i) const { return {real[place(i)], imaginary[place(i)]}; }
  EXACT_INLINE void set(int i, const Complex<T>& x) const {
    real[place(i)] = x.real, imaginary[place(i)] = x.imaginary;
  }
};

// Element q + width (p + count k) of `from` is input k of a butterfly. Its output j, times a root,
// is element q + width (radix p + j) of `to`.
template <class T>
struct Pass {
  Planes<T> from, to;
  const Complex<T>* roots;
  int32_t step;  // from one root of this pass's length to the next
  int radix, count, width;

  template <int Radix>
  static EXACT_INLINE void butterfly(Complex<T> (&x)[Radix]) {
    if constexpr (Radix == 2) {
      Complex<T> difference = x[0] - x[1];
      x[0] = x[0] + x[1], x[1] = difference;
    } else if constexpr (Radix == 4) {
      Complex<T> even = x[0] + x[2], odd = x[1] + x[3], near = x[0] - x[2],
                 far = (x[1] - x[3]).times_i();
      x[0] = even + odd, x[1] = near - far, x[2] = even - odd, x[3] = near + far;
    } else if constexpr (Radix == 3) {
      Complex<T> sum = x[1] + x[2], turned = (x[1] - x[2]).times_i(), middle = x[0].plus(sum, -0.5);
      const T sine = T(0.86602540378443865);
      x[0] = x[0] + sum, x[1] = middle.plus(turned, -sine), x[2] = middle.plus(turned, sine);
    } else {
      const T c1 = T(0.30901699437494742), c2 = T(-0.80901699437494742);
      const T s1 = T(0.95105651629515357), s2 = T(0.58778525229247313);
      Complex<T> a = x[1] + x[4], b = x[2] + x[3], c = (x[1] - x[4]).times_i(),
                 d = (x[2] - x[3]).times_i();
      Complex<T> first = x[0].plus(a, c1).plus(b, c2), second = x[0].plus(a, c2).plus(b, c1);
      Complex<T> near = (c * s1).plus(d, s2), far = (c * s2).plus(d, -s1);
      x[0] = x[0] + (a + b), x[1] = first - near, x[4] = first + near;
      x[2] = second - far, x[3] = second + far;
    }
  }

  template <int Radix, class Team>
  EXACT_INLINE void run_small(const Team& team) const {
    const Pass own = *this;
    team.each(count, width, [own](int p, int q) EXACT_LAMBDA {
      Complex<T> x[Radix];
      EXACT_UNROLL
      for (int k = 0; k < Radix; ++k) x[k] = own.from[q + own.width * (p + own.count * k)];
      butterfly(x);
      EXACT_UNROLL
      for (int j = 0; j < Radix; ++j)
        own.to.set(q + own.width * (Radix * p + j), j ? x[j] * own.roots[p * j * own.step] : x[0]);
    });
  }

  // This pass of radix 4 and the next, with no trip through memory between them.
  template <class Team>
  EXACT_INLINE void run_two_fours(const Team& team) const {
    const Pass own = *this;
    team.each(count / 4, width, [own](int p, int q) EXACT_LAMBDA {
      Complex<T> x[4][4];
      EXACT_UNROLL
      for (int k = 0; k < 4; ++k) {
        const int first = p + own.count / 4 * k;
        EXACT_UNROLL
        for (int i = 0; i < 4; ++i) x[k][i] = own.from[q + own.width * (first + own.count * i)];
        butterfly(x[k]);
        EXACT_UNROLL
        for (int j = 1; j < 4; ++j) x[k][j] = x[k][j] * own.roots[first * j * own.step];
      }
      const Complex<T> turns[] = {{},
                                  own.roots[4 * p * own.step],
                                  own.roots[8 * p * own.step],
                                  own.roots[12 * p * own.step]};
      EXACT_UNROLL
      for (int j = 0; j < 4; ++j) {
        Complex<T> y[] = {x[0][j], x[1][j], x[2][j], x[3][j]};
        butterfly(y);
        EXACT_UNROLL
        for (int i = 0; i < 4; ++i)
          own.to.set(q + own.width * (16 * p + 4 * i + j), i ? y[i] * turns[i] : y[0]);
      }
    });
  }

  // For any odd radix. Outputs j and -j share two chains: of the sums of inputs k and -k by the
  // cosines, and of their differences by the sines.
  template <int Most, class Team>
  EXACT_INLINE void run_odd(const Team& team) const {
    const Pass own = *this;
    const int half = radix / 2;
    team.each(count * (half + 1), int(runs_of(width, Most)), [&](int pair, int run) EXACT_LAMBDA {
      in_lanes<Most>(run * Most, width, [&](auto lanes, int64_t q) EXACT_LAMBDA {
        own.find_pair<decltype(lanes)::value>(pair / (half + 1), pair % (half + 1), int(q));
      });
    });
  }

  template <int Count>
  EXACT_INLINE void find_pair(int p, int j, int q) const {
    const int first = q + width * p, apart = width * count;
    T even[2][Count], odd[2][Count] = {};
    const T* planes[] = {from.real, from.imaginary};
    EXACT_EACH_LANE
    for (int i = 0; i < Count; ++i)
      even[0][i] = from[first + i].real, even[1][i] = from[first + i].imaginary;
    for (int k = 1, turn = j; 2 * k < radix; ++k, turn += turn + j < radix ? j : j - radix) {
      const T cosine = roots[turn * count * step].real, sine = roots[turn * count * step].imaginary;
      EXACT_UNROLL
      for (int part = 0; part < 2; ++part) {
        const T *a = planes[part] + from.place(first + k * apart),
                *b = planes[part] + from.place(first + (radix - k) * apart);
        EXACT_EACH_LANE
        for (int i = 0; i < Count; ++i) {
          even[part][i] = libm::fma(a[i] + b[i], cosine, even[part][i]);
          odd[part][i] = libm::fma(a[i] - b[i], sine, odd[part][i]);
        }
      }
    }
    for (int side = 0; side < (j ? 2 : 1); ++side) {
      const int output = side ? radix - j : j;
      const T sign = side ? -1 : 1, c = roots[p * output * step].real,
              s = roots[p * output * step].imaginary;
      T *real = to.real + to.place(q + width * (radix * p + output)),
        *imaginary = real + (to.imaginary - to.real);
      EXACT_EACH_LANE
      for (int i = 0; i < Count; ++i) {
        const T a = even[0][i] - sign * odd[1][i], b = even[1][i] + sign * odd[0][i];
        real[i] = libm::fma(a, c, -(b * s)), imaginary[i] = libm::fma(a, s, b * c);
      }
    }
  }

  template <class Team>
  EXACT_INLINE void run(const Team& team) const {
    if (radix == 4) return run_small<4>(team);
    if (radix == 2) return run_small<2>(team);
    if (radix == 3) return run_small<3>(team);
    radix == 5 ? run_small<5>(team) : run_odd<kOnGpu ? 1 : 64 / sizeof(T)>(team);
  }
};

}  // namespace exact::routines
