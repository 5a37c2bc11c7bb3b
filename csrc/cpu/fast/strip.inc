// A segment of a strip of adjacent lines, with a line in each lane.

#include "units.inc"

inline constexpr int kStripLines = 2 * kLanes, kPairs = fast::kSegment / 2;

struct alignas(kCacheLine) StripSegment {
  uint32_t words[kPairs][kStripLines];
  int32_t quanta[kStripLines];
  float shares[kStripLines];  // see fast::share_of

  // What lies beyond `lines` or `terms` becomes zeros.
  void gather(const Matrix& from, int64_t lines, int64_t terms) {
    const bool is_whole = lines >= kStripLines && terms >= fast::kSegment;
    if (is_whole && from.step_stride == 1) return gather_along(from);
    if (is_whole && from.line_stride == 1) return gather_across(from);
    memset(words, 0, sizeof(words));
    for (int line = 0; line < std::min<int64_t>(lines, kStripLines); ++line) {
      for (int term = 0; term < std::min<int64_t>(terms, fast::kSegment); ++term)
        words[term / 2][line] |= uint32_t(load<uint16_t>(from.at(line, term))) << term % 2 * 16;
    }
  }

  // Step 1.
  void measure() {
    using Halves [[gnu::vector_size(4 * kLanes), gnu::may_alias]] = int16_t;
    Halves largest[2] = {};
    for (const auto& pair : words) {
      for (int i = 0; i < 2; ++i) {
        const Halves sizes = reinterpret_cast<const Halves*>(pair)[i] & 0x7fff;
        largest[i] = sizes > largest[i] ? sizes : largest[i];
      }
    }
    memcpy(quanta, largest, sizeof(quanta));
    const auto gauge = [&](int line) {
      return fast::Gauge(fast::larger(quanta[line] & 0xffff, quanta[line] >> 16));
    };
    // Three loops, as GCC does not vectorise an outer one that has selections.
    float scales[kStripLines], biases[kStripLines];
    uint32_t sums[kStripLines];
#pragma omp simd
    for (int line = 0; line < kStripLines; ++line)
      scales[line] = gauge(line).scale(), biases[line] = gauge(line).bias();
#pragma omp simd
    for (int line = 0; line < kStripLines; ++line) {
      uint32_t sum = 0;
      for (int pair = 0; pair < kPairs; ++pair) {
        const uint32_t word = words[pair][line];
        sum += fast::Gauge::square(fast::low_term(word), scales[line], biases[line]) +
               fast::Gauge::square(fast::high_term(word), scales[line], biases[line]);
      }
      sums[line] = sum;
    }
    for (int line = 0; line < kStripLines; ++line) quanta[line] = gauge(line).quantum(sums[line]);
  }

  // Step 2.
  template <class Unit>
  void round() {
#pragma omp simd
    for (int line = 0; line < kStripLines; ++line) {
      fast::Rounder rounder(quanta[line], quanta[line]);
      for (int pair = 0; pair < kPairs; ++pair)
        words[pair][line] = Unit::encoded(words[pair][line], rounder);
    }
  }

  // Steps 3 and 4, for some of these lines and all of b's.
  template <class Unit, int Rows>
  void multiply(int row, const StripSegment& b, uint32_t (*sums)[kStripLines]) const {
    typename Unit::Sums p[Rows][2] = {};
#pragma GCC unroll 2
    for (int pair = 0; pair < kPairs; ++pair) {
      const Words* columns = reinterpret_cast<const Words*>(b.words[pair]);
      EXACT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const Words own = Words{} + int32_t(words[pair][row + i]);
        p[i][0] = Unit::added(p[i][0], own, columns[0]);
        p[i][1] = Unit::added(p[i][1], own, columns[1]);
      }
    }
    EXACT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Floats own[] = {__builtin_convertvector(p[i][0], Floats),
                            __builtin_convertvector(p[i][1], Floats)};
      const float* values = reinterpret_cast<const float*>(own);
#pragma omp simd
      for (int j = 0; j < kStripLines; ++j)
        sums[row + i][j] += fast::on_grid(values[j], shares[row + i] * b.shares[j]);
    }
  }

 private:
  template <class T>
  static EXACT_INLINE T load(const char* from) {
    T value;
    memcpy(&value, from, sizeof(T));
    return value;
  }

  void gather_along(const Matrix& from) {
    using Four [[gnu::vector_size(16), gnu::may_alias]] = uint32_t;
    const int64_t pitch = 2 * from.line_stride;
    for (int line = 0; line < kStripLines; line += 4) {
      const char* first = from.data + line * pitch;
      for (int pair = 0; pair < kPairs; pair += 4, first += 16) {
        __builtin_prefetch(first + pair / 4 % 4 * (pitch - 16) + 2 * fast::kSegment);
        const Four a = load<Four>(first), b = load<Four>(first + pitch);
        const Four c = load<Four>(first + 2 * pitch), d = load<Four>(first + 3 * pitch);
        const Four low_ab{a[0], b[0], a[1], b[1]}, high_ab{a[2], b[2], a[3], b[3]};
        const Four low_cd{c[0], d[0], c[1], d[1]}, high_cd{c[2], d[2], c[3], d[3]};
        const auto to = [&](int i) { return reinterpret_cast<Four*>(&words[pair + i][line]); };
        *to(0) = Four{low_ab[0], low_ab[1], low_cd[0], low_cd[1]};
        *to(1) = Four{low_ab[2], low_ab[3], low_cd[2], low_cd[3]};
        *to(2) = Four{high_ab[0], high_ab[1], high_cd[0], high_cd[1]};
        *to(3) = Four{high_ab[2], high_ab[3], high_cd[2], high_cd[3]};
      }
    }
  }

  void gather_across(const Matrix& from) {
    const int64_t pitch = 2 * from.step_stride;
    for (int pair = 0; pair < kPairs; ++pair) {
      const char* first = from.data + 2 * pair * pitch;
#pragma omp simd
      for (int line = 0; line < kStripLines; ++line) {
        words[pair][line] = load<uint16_t>(first + 2 * line) |
                            uint32_t(load<uint16_t>(first + pitch + 2 * line)) << 16;
      }
    }
  }
};
