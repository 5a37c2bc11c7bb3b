// Adds a dense run of up to kRun terms to an estimate, or to an exact sum.

EXACT_INLINE PlainSum plain_sum(const float* x, int count) {
  Doubles sums[4] = {};
  Floats totals[2] = {};
  Keys least = ~Keys{};
  const auto add_register = [&](const float* from, int k) EXACT_LAMBDA {
    Keys bits;
    memcpy(&bits, from, sizeof(bits));
    const Keys keys = bits + bits - 1;
    least = keys < least ? keys : least;
    totals[k] += Floats(bits & Format<float>::kNan);
    sums[2 * k] += widened(from);
    sums[2 * k + 1] += widened(from + kLanesInRegister);
  };
  int i = 0;
  for (; i + 2 * kFloatsInRegister <= count; i += 2 * kFloatsInRegister) {
    prefetch(x + i + 2 * kPrefetchBytes / sizeof(float), 2 * kFloatsInRegister);
    add_register(x + i, 0);
    add_register(x + i + kFloatsInRegister, 1);
  }
  if (i + kFloatsInRegister <= count) add_register(x + i, 0), i += kFloatsInRegister;
  PlainSum sum{total_of<double>((sums[0] + sums[1]) + (sums[2] + sums[3])),
               {total_of<float>(totals[0] + totals[1]),
                fold<uint32_t>(least, [](auto a, auto b) EXACT_LAMBDA { return a < b ? a : b; })}};
  for (; i < count; ++i) sum.add(x[i]);
  return sum;
}

// The sum of whole registers of bfloat16 terms, if they are finite and add exactly, as most do. A
// term's bits, with three zeros after the sign, are those of a float64 that is 2^896 times smaller.
EXACT_INLINE std::optional<double> exact_plain_sum(const BFloat16* x, int count) {
  using Shorts [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = uint16_t;
  using Ints [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = int32_t;
  constexpr int kLanes = sizeof(Shorts) / sizeof(*x);
  constexpr uint64_t kFields = uint64_t(0x8fffe) << 44;
  if (count % kLanes != 0) return {};
  Doubles sums[4] = {};
  Shorts least = ~Shorts{}, most = {};
  for (int i = 0; i < count; i += kLanes) {
    Shorts bits;
    memcpy(&bits, x + i, sizeof(bits));
    prefetch(x + i + 2 * kPrefetchBytes / sizeof(*x), kLanes);
    const Shorts unsigned_bits = bits + bits, keys = unsigned_bits - 1;
    least = keys < least ? keys : least;
    most = unsigned_bits > most ? unsigned_bits : most;
    const Words odd = Words(Ints(bits) >> 3), even = Words(Ints(Keys(bits) << 16) >> 3);
    sums[0] += Doubles(odd & kFields), sums[1] += Doubles(odd << 32 & kFields);
    sums[2] += Doubles(even & kFields), sums[3] += Doubles(even << 32 & kFields);
  }
  const auto larger = [](auto a, auto b) EXACT_LAMBDA { return a > b ? a : b; };
  const auto upper_half_of_largest = [&](Shorts lanes) EXACT_LAMBDA {
    return fold<uint32_t>(larger(Keys(lanes), Keys(lanes) << 16), larger) & 0xffff0000;
  };
  const float largest = bit_cast<float>(upper_half_of_largest(most) >> 1);
  const Magnitudes magnitudes{0, ~upper_half_of_largest(~least)};
  if (!(double(largest) * count <= magnitudes.exact_limit(kPrecisionOf<BFloat16>))) return {};
  return total_of<double>((sums[0] + sums[1]) + (sums[2] + sums[3])) * 0x1p896;
}

// The most additions that a term of `plain_sum` passes through.
EXACT_INLINE int depth_of(int count) { return count / 8 + 24; }

inline Estimate split_sum(const float* x, int count, Magnitudes magnitudes, int precision) {
  const double bound = magnitudes.bound(count);
  Doubles highs[4] = {}, lows[4] = {};
  int i = 0;
  for (; i + 4 * kLanesInRegister <= count; i += 4 * kLanesInRegister) {
    EXACT_UNROLL
    for (int k = 0; k < 4; ++k)
      SplitSum::add(highs[k], lows[k], widened(x + i + k * kLanesInRegister), bound);
  }
  SplitSum sum{total_of<double>((highs[0] + highs[1]) + (highs[2] + highs[3])),
               total_of<double>((lows[0] + lows[1]) + (lows[2] + lows[3]))};
  for (; i < count; ++i) sum.add(x[i], bound);
  return sum.estimate(magnitudes, count, precision);
}

// Terms of one sign need no split: their error is small beside their own sum.
EXACT_INLINE Estimate estimate_run(const float* x, int count, int precision) {
  const PlainSum plain = plain_sum(x, count);
  const Estimate estimate = plain.estimate(count, depth_of(count), precision);
  const bool cancels = 2 * std::fabs(plain.sum) < plain.magnitudes.total;
  return estimate.error != 0 && cancels ? split_sum(x, count, plain.magnitudes, precision)
                                        : estimate;
}

inline Estimate estimate_run(const double* x, int count, int) {
  constexpr int kLanes = 2 * kLanesInRegister;
  Estimate total;
  int i = 0;
  if (count >= 4 * kLanes) {
    double high[kLanes] = {}, low[kLanes] = {}, error[kLanes] = {};
    for (; i + kLanes <= count; i += kLanes) {
      EXACT_KEEP_LOOP
      for (int k = 0; k < kLanes; ++k) {
        Estimate lane{high[k], low[k], error[k]};
        lane.add(x[i + k]);
        high[k] = lane.high, low[k] = lane.low, error[k] = lane.error;
      }
    }
    for (int k = 0; k < kLanes; ++k) total.merge({high[k], low[k], error[k]});
  }
  for (; i < count; ++i) total.add(x[i]);
  return total;
}

// For a sum of float32 terms that has not been rounded.
inline void add_partial_sum(LongSum<float>& sum, double partial) {
  if (partial == 0 || !is_finite(partial)) return sum.add(float(partial));
  const Decomposed parts = Decomposed::of(bits_of(partial));
  const int zeros = std::max(kLowestExponent<float> - parts.exponent, 0);
  sum.add(parts.significand >> zeros, parts.exponent + zeros);
}

// The exact sum of up to 2^11 float32 terms, as seven doubles that each take 40 bits of their
// range.
//
// Slice k counts in units of u = 2^(91 - 40 k). It starts at 1.5 2^52 u, where u is the last bit,
// and what reaches it of a term is at most 2^39 u, so it stays in that binade. Adding to it thus
// rounds the term to a multiple of u, and what is left for the next slice is exact, and at most
// u / 2. The last slice has the unit of float32, and rounds nothing. If a term is not finite, the
// first slice is the result.
struct Slices {
  static constexpr int kCount = 7, kMostTerms = 1 << 11;
  static constexpr double kStarts[kCount] = {0x1.8p143, 0x1.8p103, 0x1.8p63, 0x1.8p23,
                                             0x1.8p-17, 0x1.8p-57, 0x1.8p-97};

  // Of doubles or of vectors, with `pitch` of them from one slice to the next.
  template <class Real>
  static EXACT_INLINE void add(Real* slices, int pitch, Real term) {
    EXACT_UNROLL
    for (int k = 0; k < kCount; ++k) {
      const Real before = slices[k * pitch], after = before + term;
      slices[k * pitch] = after;
      term -= after - before;
    }
  }

  // gain(k) is what slice k has gained since its start.
  template <class Gain>
  static EXACT_INLINE void move_to(LongSum<float>& sum, Gain gain) {
    for (int k = 0; k < kCount; ++k) {
      const double partial = gain(k);
      if (partial != 0) add_partial_sum(sum, partial);
      if (!is_finite(partial)) return;
    }
  }
};

inline void add_run(LongSum<float>& sum, const float* x, int count) {
  static_assert(kRun <= Slices::kMostTerms);
  const int in_registers = count & -kLanesInRegister;
  for (int i = in_registers; i < count; ++i) sum.add(x[i]);
  if (in_registers == 0) return;
  Doubles slices[Slices::kCount];
  for (int k = 0; k < Slices::kCount; ++k) slices[k] = Slices::kStarts[k] - Doubles{};
  for (int i = 0; i < in_registers; i += kLanesInRegister) Slices::add(slices, 1, widened(x + i));
  Slices::move_to(
      sum, [&](int k) EXACT_LAMBDA { return total_of<double>(slices[k] - Slices::kStarts[k]); });
}

inline void add_run(LongSum<double>& sum, const double* x, int count) {
  for (int i = 0; i < count; ++i) sum.add(x[i]);
}
