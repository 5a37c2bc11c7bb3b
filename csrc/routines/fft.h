// The discrete Fourier transform along the middle of [batch, length, inner], in the operand's
// precision. A real operand or result is part of the same complex transform.
//
// A length up to kLongestStage is one stage, which takes its factors of 4 first and then its primes
// in ascending order. A longer one deals its primes, from the largest, to the shortest of the
// fewest stages that average at most 256. A prime above kLargestRadix takes Bluestein's
// convolution, at the next length of the form 2^a 3^b 5^c.
#pragma once

#include "fft_passes.h"

namespace exact::routines {

inline constexpr int kLongestStage = 1024, kLargestRadix = 61;

// Lines in memory. Past `length` they are zeros to a reader, and dropped by a writer.
template <class T>
struct Signal {
  T* data;
  int64_t length;
  int32_t parts = 2;                    // 1 for real numbers
  bool is_swapped = false;              // which turns a transform into its inverse
  const Complex<T>* factors = nullptr;  // by position
  // For half of a Hermitian line of this length. The other half would add the same real parts.
  int64_t whole = 0;
  T scale = 1;

  EXACT_INLINE bool is_plain() const { return !factors && !whole; }

  // What a reader does to an element that is not plain.
  EXACT_INLINE Complex<T> prepared(Complex<T> x, int position) const {
    if (whole) x = position == 0 || 2 * position == whole ? Complex<T>{x.real, 0} : x + x;
    if (is_swapped) x = x.swapped();
    return factors ? x * factors[position] : x;
  }
};

// One of Stockham's passes, whose radix is a whole short transform: see Pass.
template <class T>
struct Stage {
  static constexpr int kLeastBlocks = 3, kAtOnce = 8;
  static constexpr bool kJoinsFours = kOnGpu && sizeof(T) == 4;
  static constexpr int kGap =
      kOnGpu ? 0 : 272;  // between the planes, or they would share cache sets

  // A short line. Its elements from `kept` on lie past the signal's length.
  struct Line {
    T *in, *out;
    int32_t first_in, first_out, kept_in, kept_out, turn;
  };

  Signal<T> in, out;
  const Complex<T>* roots;
  int64_t inner, lines;
  int32_t length, done, size, lines_of_team;
  uint8_t radices[12];  // and then a zero

  EXACT_INLINE int plane_size() const { return Planes<T>::place(size * lines_of_team) + kGap; }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int width = int(lesser(lines_of_team, lines - item * lines_of_team));
    const int apart = length / size, plane = plane_size();
    T* memory = reinterpret_cast<T*>(team.shared());
    Line* own = reinterpret_cast<Line*>(memory + 4 * plane);
    Pass<T> pass{{memory, memory + plane},
                 {memory + 2 * plane, memory + 3 * plane},
                 roots,
                 apart,
                 0,
                 size,
                 width};
    team.each(width, [&](int l) EXACT_LAMBDA {
      uint64_t rest = item * lines_of_team + l;
      const int64_t i = take_digit(rest, inner);
      const int first = take_digit(rest, apart), q = first % done;
      const int64_t b = rest;
      const int first_out = q + (first - q) * size;
      own[l] = {in.data + ((b * in.length + first) * inner + i) * in.parts,
                out.data + ((b * out.length + first_out) * inner + i) * out.parts,
                first,
                first_out,
                (int(in.length) - first + apart - 1) / apart,
                (int(out.length) - first_out + done - 1) / done,
                first - q};
    });
    in.is_plain() ? load<true>(team, own, width, pass.from)
                  : load<false>(team, own, width, pass.from);
    for (int i = 0; radices[i] != 0; ++i) {
      pass.radix = radices[i], pass.count /= pass.radix;
      if (kJoinsFours && pass.radix == 4 && radices[i + 1] == 4) {
        if constexpr (kJoinsFours) pass.run_two_fours(team);
        pass.radix = 16, pass.count /= 4, ++i;
      } else {
        pass.run(team);
      }
      pass = {pass.to,
              pass.from,
              roots,
              pass.step * pass.radix,
              0,
              pass.count,
              pass.width * pass.radix};
    }
    if (done != apart) return store<kTurned>(team, own, width, pass.from);
    out.factors ? store<kFactored>(team, own, width, pass.from)
                : store<kPlain>(team, own, width, pass.from);
  }

  // Calls write(line, l, k, read(line, l, k)) for the first `count` elements of each line, in about
  // the order of memory.
  template <class Team, class Read, class Write>
  static EXACT_INLINE void each_element(const Team& team, const Line* lines, int width, int count,
                                        bool is_along, Read read, Write write) {
    if constexpr (kOnGpu) {
      // A member has a few, so that their loads overlap.
      const int few = (count + kAtOnce - 1) / kAtOnce;
      team.each(is_along ? width : few, is_along ? few : width,
                [&](int row, int column) EXACT_LAMBDA {
                  const int l = is_along ? row : column, first = is_along ? column : row;
                  const Line line = lines[l];
                  Complex<T> values[kAtOnce];
                  EXACT_UNROLL
                  for (int i = 0; i < kAtOnce; ++i)
                    values[i] = read(line, l, lesser_of(first + i * few, count - 1));
                  EXACT_UNROLL
                  for (int i = 0; i < kAtOnce; ++i) {
                    if (first + i * few < count) write(line, l, first + i * few, values[i]);
                  }
                });
    } else {
      const int run = is_along ? 32 : 8;
      team.each(int(runs_of(count, run)), width, [&](int row, int l) EXACT_LAMBDA {
        const Line line = lines[l];
        for (int k = row * run, end = int(lesser(count, k + run)); k < end; ++k)
          write(line, l, k, read(line, l, k));
      });
    }
  }

  template <bool IsPlain, class Team>
  EXACT_INLINE void load(const Team& team, const Line* lines, int width, Planes<T> to) const {
    const Signal<T> from = in;
    const int apart = length / size;
    const int64_t stride = apart * inner * from.parts;
    if (IsPlain && from.is_swapped) to = {to.imaginary, to.real};
    each_element(
        team, lines, width, size, inner * apart == 1,
        [=](const Line& line, int, int k) EXACT_LAMBDA {
          Complex<T> x{0, 0};
          if (k < line.kept_in)
            x = {line.in[k * stride], from.parts == 2 ? line.in[k * stride + 1] : 0};
          return x;
        },
        [=](const Line& line, int l, int k, Complex<T> x) EXACT_LAMBDA {
          if (!IsPlain && k < line.kept_in) x = from.prepared(x, line.first_in + k * apart);
          to.set(k * width + l, x);
        });
  }

  // What comes between a stage's result and its store.
  enum Ending { kPlain, kTurned, kFactored };

  template <Ending Kind, class Team>
  EXACT_INLINE void store(const Team& team, const Line* lines, int width, Planes<T> from) const {
    const Signal<T> to = out;
    const Complex<T>* turns = roots;
    const int step = done, count = Kind == kTurned ? size : (int(to.length) + step - 1) / step;
    const int64_t stride = step * inner * to.parts;
    if (Kind == kPlain && to.is_swapped) from = {from.imaginary, from.real};
    each_element(
        team, lines, width, count, inner * step == 1,
        [=](const Line& line, int l, int j) EXACT_LAMBDA {
          return Kind == kTurned ? from[j * width + l] * turns[line.turn * j] : from[j * width + l];
        },
        [=](const Line& line, int, int j, Complex<T> x) EXACT_LAMBDA {
          if (Kind != kTurned && j >= line.kept_out) return;
          if constexpr (Kind == kFactored) {
            x = x * to.factors[line.first_out + j * step];
            if (to.is_swapped) x = x.swapped();
          }
          if constexpr (Kind != kTurned) x = x * to.scale;
          if (Kind != kTurned && to.parts == 1) return void(line.out[j * stride] = x.real);
          *reinterpret_cast<Complex<T>*>(line.out + j * stride) = x;
        });
  }
};

inline std::vector<int64_t> primes_of(int64_t n) {
  std::vector<int64_t> primes;
  for (int64_t p = 2; n > 1; ++p) {
    if (p * p > n) p = n;
    for (; n % p == 0; n /= p) primes.push_back(p);
  }
  return primes;
}

inline std::vector<int64_t> stages_of(int64_t length) {
  if (length <= kLongestStage) return {length};
  const std::vector<int64_t> primes = primes_of(length);
  for (int count = (63 - leading_zeros(length - 1)) / 8 + 1;; ++count) {
    std::vector<int64_t> sizes(count, 1);
    for (auto p = primes.rbegin(); p != primes.rend(); ++p)
      *std::min_element(sizes.begin(), sizes.end()) *= *p;
    if (*std::max_element(sizes.begin(), sizes.end()) <= kLongestStage) return sizes;
  }
}

template <class T, class Backend>
class Fourier {
 public:
  Fourier(const Call& call, Backend& backend) : call_(call), backend_(backend) {}

  void run(Signal<T> in, Signal<T> out, int64_t length, int64_t batch, int64_t inner) {
    if (length == 1 || primes_of(length).back() <= kLargestRadix)
      return in_stages(in, out, roots_of(length), length, batch, inner);
    int64_t padded = INT64_MAX;
    for (int64_t fives = 1; fives < 2 * length; fives *= 5) {
      for (int64_t odd = fives; odd < 2 * length; odd *= 3) {
        int64_t own = odd;
        while (own < 2 * length - 1) own *= 2;
        padded = std::min(padded, own);
      }
    }
    Complex<T>*chirp = call_.allocate<Complex<T>>(length),
    *filter = call_.allocate<Complex<T>>(padded);
    each(backend_, Chirp{roots_of(2 * length), chirp, filter, length, padded}, padded, 20);
    const Complex<T>* roots = roots_of(padded);
    Signal<T> response = allocated(padded, 1), middle = allocated(padded, batch * inner);
    response.scale = T(1 / double(padded));
    in_stages({&filter->real, padded}, response, roots, padded, 1, 1);
    in.factors = chirp, middle.factors = reinterpret_cast<Complex<T>*>(response.data);
    in_stages(in, middle, roots, padded, batch, inner);
    // The inverse's result comes swapped, and x w is the swap of swap(x) conj(w).
    Complex<T>* conjugate = filter;
    each(backend_, Conjugate{chirp, conjugate}, length, 2);
    middle.factors = nullptr, middle.is_swapped = true;
    out.factors = conjugate, out.is_swapped = !out.is_swapped;
    in_stages(middle, out, roots, padded, batch, inner);
  }

  // e^(-pi i k^2 / length), and its conjugate on both sides of 0.
  struct Chirp {
    const Complex<T>* roots;
    Complex<T>*chirp, *filter;
    int64_t length, padded;

    EXACT_INLINE void operator()(int64_t i) const {
      const int64_t k = lesser(i, padded - i);
      const Complex<T> own = k < length ? roots[k * k % (2 * length)] : Complex<T>{0, 0};
      filter[i] = {own.real, -own.imaginary};
      if (i < length) chirp[i] = own;
    }
  };

  struct Conjugate {
    const Complex<T>* from;
    Complex<T>* to;

    EXACT_INLINE void operator()(int64_t i) const { to[i] = {from[i].real, -from[i].imaginary}; }
  };

 private:
  Signal<T> allocated(int64_t length, int64_t lines) const {
    return {call_.allocate<T>(2 * length * lines), length};
  }

  const Complex<T>* roots_of(int64_t order) {
    const FindRoots<T> kernel{call_.allocate<Complex<T>>(order), order};
    backend_.teams(kernel, runs_of(order, kernel.kRun), {256, 64 * kernel.kSide, 16 * kernel.kRun});
    return kernel.roots;
  }

  void in_stages(Signal<T> in, Signal<T> out, const Complex<T>* roots, int64_t length,
                 int64_t batch, int64_t inner) {
    constexpr int kBytes = 32 << 10, kLeastLines = lanes<Backend, T>(1), kMostLines = 128;
    const std::vector<int64_t> sizes = stages_of(length);
    Stage<T> stage{in, in, roots, inner, 0, int32_t(length), 1, 0, 0, {}};
    Signal<T> spare[2];
    for (size_t i = 0; i < sizes.size(); ++i) {
      const bool is_last = i + 1 == sizes.size();
      if (!is_last && i < 2) spare[i] = allocated(length, batch * inner);
      stage.in = stage.out, stage.out = is_last ? out : spare[i % 2];
      stage.size = sizes[i], stage.lines = batch * inner * (length / stage.size);
      const int64_t of_line = 4 * sizeof(T) * stage.size;
      const int64_t most = std::clamp<int64_t>(kBytes / of_line, kLeastLines, kMostLines);
      stage.lines_of_team =
          std::min<int64_t>(int64_t(1) << (63 - leading_zeros(most)), stage.lines);
      std::vector<int64_t> radices;
      int64_t rest = stage.size;
      for (; rest % 4 == 0; rest /= 4) radices.push_back(4);
      for (const int64_t prime : primes_of(rest)) radices.push_back(prime);
      radices.resize(std::size(stage.radices));
      std::copy_n(radices.begin(), std::size(stage.radices), stage.radices);
      const int64_t elements = stage.size * stage.lines_of_team;
      const int64_t bytes = stage.lines_of_team * sizeof(typename Stage<T>::Line) +
                            4 * stage.plane_size() * sizeof(T);
      backend_.teams(
          stage, runs_of(stage.lines, stage.lines_of_team),
          {elements / (stage.kJoinsFours && stage.size % 16 == 0 ? 16 : 2), bytes, 16 * elements});
      stage.done *= stage.size;
    }
  }

  const Call& call_;
  Backend& backend_;
};

// The options: the length; whether it is the inverse; whether the operand is half of a Hermitian
// line; what the result is divided by; and whether by the root of that.
template <class Backend>
void fft(const Call& call, Backend& backend) {
  const int64_t length = call.options[0];
  require(length > 0 && length <= 1 << 29, "the length must lie between 1 and 2^29");
  require(call['m'] <= length && call['k'] <= length && call['c'] <= 2 && call['d'] <= 2 &&
              call['c'] > 0 && call['d'] > 0,
          "the operand or the result does not fit");
  call.visit_dtype([&](auto stored) {
    using T = decltype(stored);
    require(call['d'] == 1 || uintptr_t(call.data<T>(1)) % alignof(Complex<T>) == 0,
            "the result is misaligned");
    const bool is_inverse = call.options[1];
    const double divisor = call.options[4] ? std::sqrt(double(call.options[3])) : call.options[3];
    const Signal<T> in{call.data<T>(0), call['m'], int32_t(call['c']),
                       is_inverse,      nullptr,   call.options[2] ? length : 0};
    const Signal<T> out{call.data<T>(1), call['k'], int32_t(call['d']), is_inverse,
                        nullptr,         0,         T(1 / divisor)};
    Fourier<T, Backend>(call, backend).run(in, out, length, call['b'], call['i']);
  });
}

}  // namespace exact::routines
