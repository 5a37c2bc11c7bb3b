// Fast attention's operands as pairs of 16-bit integers, and their products.

#include "../fast/units.inc"

inline constexpr int kTile = fast::kTokens;
// Lines are padded with zeros to a multiple of this.
inline constexpr int kWidestLanes = 16;

inline int padded(int size) { return std::max(runs_in(size, kWidestLanes), 1) * kWidestLanes; }

// Not cleared.
template <class T>
class Buffer {
 public:
  T* with_room(int64_t count) {
    if (count > count_) lines_.reset(new Line[(count_ = count) * sizeof(T) / sizeof(Line) + 1]);
    return data();
  }
  T* data() const { return reinterpret_cast<T*>(lines_.get()); }

 private:
  struct alignas(kCacheLine) Line {
    char bytes[kCacheLine];
  };

  std::unique_ptr<Line[]> lines_;
  int64_t count_ = 0;
};

using Pair = int32_t;
using Term = uint16_t;

// A left factor: pair p of line i is at i * down + p * along.
struct Pairs {
  const Pair* data;
  int down, along;
};

template <int Rows, int Vectors>
EXACT_INLINE void multiply_some(Pairs a, const Pair* b, int pitch, int pairs, Pair* out) {
  Words sums[Rows][Vectors] = {};
  for (int p = 0; p < pairs; ++p, a.data += a.along, b += pitch) {
    EXACT_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      Words& sum = sums[i / Vectors][i % Vectors];
      sum = Int16Pairs::added(sum, Words{} + a.data[i / Vectors * a.down],
                              reinterpret_cast<const Words*>(b)[i % Vectors]);
    }
  }
  EXACT_UNROLL
  for (int i = 0; i < Rows * Vectors; ++i)
    reinterpret_cast<Words*>(out + i / Vectors * pitch)[i % Vectors] =
        sums[i / Vectors][i % Vectors];
}

// out[row][column], where b is by pair and column. Both have the same pitch. It takes the rows in
// fours, and the columns in vectors.
inline void multiply(Pairs a, int rows, const Pair* b, int columns, int pitch, int pairs,
                     Pair* out) {
  for (int column = 0; column < columns; column += 2 * kLanes) {
    for (int row = 0; row < rows; row += 4) {
      (columns - column > kLanes ? multiply_some<4, 2>
                                 : multiply_some<4, 1>)({a.data + row * a.down, a.down, a.along},
                                                        b + column, pitch, pairs,
                                                        out + row * pitch + column);
    }
  }
}

EXACT_INLINE float widened(uint32_t term) { return bit_cast<float>(term << 16); }

// A line's terms, padded. They are copied to `spare` unless they can be read where they are.
inline const Term* terms_of(const Heads& heads, const char* line, Term* spare) {
  const Term* from = reinterpret_cast<const Term*>(line);
  const int size = line ? heads.size : 0, whole = padded(heads.size);
  if (size == whole && heads.first.step_stride == 1) return from;
  for (int t = 0; t < size; ++t) spare[t] = from[t * heads.first.step_stride];
  std::fill(spare + size, spare + whole, 0);
  return spare;
}

// A head's lines are seldom adjacent, so the hardware does not see the next ones coming.
EXACT_INLINE void prefetch_after(int token, const Heads& heads, const Tokens& lines,
                                 Range existing) {
  constexpr int kAhead = 8;
  if (!existing.has(token + kAhead)) return;
  const char* line = lines[token + kAhead];
  for (int offset = 0; offset < 2 * heads.size; offset += kCacheLine)
    __builtin_prefetch(line + offset);
}

EXACT_INLINE int largest_of(const Term* terms, int count) {
  int16_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (int t = 0; t < count; ++t) largest = std::max<int16_t>(largest, terms[t] & 0x7fff);
  return largest;
}

// Returns the quantum.
EXACT_INLINE float round_line(const Term* terms, int count, Pair* to) {
  const int largest = largest_of(terms, count);
  const fast::LineGauge gauge(largest);
  const auto word = [&](int p) EXACT_LAMBDA {
    uint32_t own;
    memcpy(&own, terms + 2 * p, sizeof(own));
    return own;
  };
  uint32_t squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int p = 0; p < count / 2; ++p)
    squares += gauge.square(fast::low_term(word(p))) + gauge.square(fast::high_term(word(p)));
  const fast::LineRounder rounder(largest, squares);
#pragma omp simd
  for (int p = 0; p < count / 2; ++p) {
    to[p] = (bits_of(rounder.biased(fast::low_term(word(p)))) & 0xffff) |
            bits_of(rounder.biased(fast::high_term(word(p)))) << 16;
  }
  return rounder.quantum;
}

// Rounds each column of a tile of tokens, into pairs of tokens with the same pitch.
inline void round_columns(const Term* tile, int pitch, Pair* to, float* quanta) {
  for (int first = 0; first < pitch; first += kWidestLanes) {
    const auto each_lane = [](auto visit) EXACT_LAMBDA {
#pragma omp simd
      for (int j = 0; j < kWidestLanes; ++j) visit(j);
    };
    const auto term = [&](int token, int j)
                          EXACT_LAMBDA { return tile[token * pitch + first + j]; };
    int16_t largest[kWidestLanes] = {};
    uint32_t squares[kWidestLanes] = {};
    float biases[kWidestLanes], inverses[kWidestLanes];
    for (int token = 0; token < kTile; ++token) {
      each_lane([&](int j) EXACT_LAMBDA {
        largest[j] = std::max<int16_t>(largest[j], term(token, j) & 0x7fff);
      });
    }
    each_lane([&](int j) EXACT_LAMBDA { biases[j] = fast::LineGauge(largest[j]).bias; });
    for (int token = 0; token < kTile; ++token) {
      each_lane([&](int j) EXACT_LAMBDA {
        squares[j] += fast::Gauge::square(widened(term(token, j)), 1, biases[j]);
      });
    }
    each_lane([&](int j) EXACT_LAMBDA {
      const fast::LineRounder rounder(largest[j], squares[j]);
      quanta[first + j] = rounder.quantum, inverses[j] = rounder.inverse;
    });
    for (int token = 0; token < kTile; token += 2) {
      each_lane([&](int j) EXACT_LAMBDA {
        const auto integer = [&](int own) EXACT_LAMBDA {
          return bits_of(widened(term(own, j)) * inverses[j] + kRoundingBias<float>);
        };
        to[token / 2 * pitch + first + j] = (integer(token) & 0xffff) | integer(token + 1) << 16;
      });
    }
  }
}

// Tiles of keys, or of values, each rounded as a line.
class RoundedLines {
 public:
  void make_room(int tiles, int size) {
    pitch = padded(size) / 2;
    pairs_.with_room(int64_t(tiles) * kTile * pitch), quanta_.with_room(tiles * kTile);
  }

  // The tokens outside `existing` are zeros.
  void round(int slot, const Heads& heads, const Tokens& lines, int tile, Range existing) {
    Term spare[fast::kLargestHead];
    for (int i = 0; i < kTile; ++i) {
      const int token = tile * kTile + i;
      Pair* to = pairs_.data() + (int64_t(slot) * kTile + i) * pitch;
      prefetch_after(token, heads, lines, existing);
      if (existing.has(token)) {
        quanta(slot)[i] = round_line(terms_of(heads, lines[token], spare), 2 * pitch, to);
      } else {
        quanta(slot)[i] = 0, std::fill_n(to, pitch, 0);
      }
    }
  }

  Pairs pairs(int slot) const { return {pairs_.data() + int64_t(slot) * kTile * pitch, pitch, 1}; }
  float* quanta(int slot) const { return quanta_.data() + slot * kTile; }

  int pitch;

 private:
  Buffer<Pair> pairs_;
  Buffer<float> quanta_;
};

// Tiles of tokens whose columns are rounded.
class RoundedColumns {
 public:
  void make_room(int tiles, int size) {
    pitch = padded(size);
    pairs_.with_room(int64_t(tiles) * kTile / 2 * pitch), quanta_.with_room(int64_t(tiles) * pitch);
  }

  template <class IsKept>
  void round(int tile, const Heads& heads, const Tokens& lines, IsKept is_kept) {
    alignas(kCacheLine) Term terms[kTile * fast::kLargestHead];
    for (int i = 0; i < kTile; ++i) {
      const int token = tile * kTile + i;
      Term* to = terms + i * pitch;
      const Term* from = terms_of(heads, is_kept(token) ? lines[token] : nullptr, to);
      for (int t = 0; t < pitch; ++t) to[t] = fast::zero_unless_finite(from[t]);
    }
    round_columns(terms, pitch, pairs(tile), quanta(tile));
  }

  // sums[row][column] gain the products of a tile's rows with these columns.
  void add_products(int tile, Pairs a, const float* of_rows, int rows, float* sums) const {
    alignas(kCacheLine) Pair products[kTile * fast::kLargestHead];
    multiply(a, rows, pairs(tile), pitch, pitch, kTile / 2, products);
    const float* of_columns = quanta(tile);
    for (int i = 0; i < rows; ++i) {
#pragma omp simd
      for (int j = i * pitch; j < (i + 1) * pitch; ++j)
        sums[j] = libm::fma(float(products[j]) * of_columns[j - i * pitch], of_rows[i], sums[j]);
    }
  }

  int pitch;

 private:
  Pair* pairs(int tile) const { return pairs_.data() + int64_t(tile) * kTile / 2 * pitch; }
  float* quanta(int tile) const { return quanta_.data() + int64_t(tile) * pitch; }

  Buffer<Pair> pairs_;
  Buffer<float> quanta_;
};
