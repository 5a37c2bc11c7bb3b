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
inline std::optional<double> exact_plain_sum(const BFloat16* x, int count) {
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
inline Estimate estimate_run(const float* x, int count, int precision) {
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

// Up to 2^13 terms from the same 16 binades add exactly in float64. Four sets of such bins keep
// neighbours from waiting for each other.
inline void add_run(LongSum<float>& sum, const float* x, int count) {
  static_assert(kRun <= 1 << 13);
  double bins[4][16] = {};
  const auto add = [&](int set, float term) { bins[set][bits_of(term) >> 27 & 15] += term; };
  int i = 0;
  for (; i + 4 <= count; i += 4) {
    EXACT_UNROLL
    for (int k = 0; k < 4; ++k) add(k, x[i + k]);
  }
  for (; i < count; ++i) add(0, x[i]);
  for (int k = 0; k < 16; ++k) {
    const double partial = (bins[0][k] + bins[1][k]) + (bins[2][k] + bins[3][k]);
    if (partial != 0) add_partial_sum(sum, partial);
  }
}

inline void add_run(LongSum<double>& sum, const double* x, int count) {
  for (int i = 0; i < count; ++i) sum.add(x[i]);
}
