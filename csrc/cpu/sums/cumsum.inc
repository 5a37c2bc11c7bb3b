// cumsum, a chunk at a time. If a chunk's prefixes in float64 leave one open, it is redone on an
// estimate. If that fails too, it is redone on the exact sum of all terms before it.

template <int Step = 1, size_t... Lane>
EXACT_INLINE Doubles prefixes_of(Doubles terms, std::index_sequence<Lane...> lanes) {
  terms += Doubles{(Lane < Step ? 0 : terms[(Lane - Step) % kLanesInRegister])...};
  if constexpr (2 * Step < kLanesInRegister) return prefixes_of<2 * Step>(terms, lanes);
  return terms;
}

template <class T>
class PrefixSums {
 public:
  PrefixSums() = default;
  PrefixSums(const LinePlan& plan, int64_t line)
      : x_(plan.along_of(kX, line)), out_(plan.along_of(kOut, line)) {}

  void add_chunk(int64_t first, int count) {
    alignas(kCacheLine) F buffer[kPrefixChunk];
    const F* terms = read_run(x_.from(first), count, buffer);
    if (store_estimates(terms, count, out_.from(first))) return;
    // Catching up from the last exact chunk adds each term once at most.
    for (int own; known_ < first; known_ += own) {
      alignas(kCacheLine) F earlier[kRun];
      own = std::min<int64_t>(kRun, first - known_);
      add_run(exact_, read_run(x_.from(known_), own, earlier), own);
    }
    const FloatFields format = FloatFields::of(kDTypeOf<T>);
    for (int i = 0; i < count; ++i, ++known_) {
      exact_.add(terms[i]);
      format.store(exact_.rounded(1, format), out_[first + i]);
    }
    total_ = estimate_of(exact_);
  }

 private:
  using F = Compute<T>;

  bool store_estimates(const F* terms, int count, Strided out) {
    if constexpr (sizeof(T) < 8) {
      const PlainSum plain = plain_sum(terms, count);
      if (store_quickly(terms, count, {total_, plain.magnitudes, double(count), kPrecisionOf<T>},
                        out)) {
        const Estimate own = plain.estimate(count, depth_of(count), kPrecisionOf<T>);
        total_.merge(own.error == 0 ? own
                                    : split_sum(terms, count, plain.magnitudes, kPrecisionOf<T>));
        return true;
      }
    }
    for (int i = 0; i < count; ++i) {
      total_.add(terms[i]);
      if (!store_estimate<T>(total_, {1, 1, 0}, kDTypeOf<T>, out[i])) return false;
    }
    return true;
  }

  static bool store_quickly(const float* terms, int count, PrefixStart start, Strided out) {
    alignas(kCacheLine) double prefixes[kPrefixChunk];
    alignas(kCacheLine) float results[kPrefixChunk];
    // The start comes last, so that a chunk need not wait for the one before.
    Doubles before = {};
    int i = 0;
    for (; i + kLanesInRegister <= count; i += kLanesInRegister) {
      const Doubles own =
          prefixes_of(widened(terms + i), std::make_index_sequence<kLanesInRegister>());
      *reinterpret_cast<Doubles*>(prefixes + i) = before + own;
      before += own[kLanesInRegister - 1];
    }
    for (double sum = before[0]; i < count; ++i) prefixes[i] = sum += terms[i];
    const double value = start.value, error = start.error;
    uint32_t differences = 0;
    for (i = 0; i < count; ++i) {
      results[i] = float_for<T>((value + prefixes[i]) - error);
      differences |= bits_of(results[i]) ^ bits_of(float_for<T>((value + prefixes[i]) + error));
    }
    // Different floats may still be one 16-bit value.
    bool holds = differences == 0 || kIs16Bit<T>;
    for (i = 0; differences != 0 && holds && i < count; ++i)
      holds = round_interval<T>(value + prefixes[i], error).holds;
    store_run(results, count, reinterpret_cast<T*>(out.data), out.stride);
    return holds;
  }

  // Its two leading float64 parts, with a bound on the rest.
  static Estimate estimate_of(LongSum<F> rest) {
    double parts[3];
    for (double& part : parts) {
      part = bit_cast<double>(rest.rounded(1, FloatFields::of(DType::float64)));
      if (!is_finite(part)) return {part, 0, 0};
      if constexpr (sizeof(F) == 4) {
        add_partial_sum(rest, -part);
      } else {
        rest.add(-part);
      }
    }
    return {parts[0], parts[1], std::fabs(parts[2])};
  }

  Strided x_, out_;
  Estimate total_;
  LongSum<F> exact_;  // of the first `known_` terms
  int64_t known_ = 0;
};

template <class T>
void cumsum(const LinePlan& plan, ParallelFor parallel_for) {
  const int64_t length = plan.along.count();
  const Groups groups(
      plan, plan.along.strides[kX][0] == 1 && plan.along.strides[kOut][0] == 1 ? 1 : kLinesInTurn);
  in_parallel(parallel_for, groups.count, grain_for((length + 16) * groups.most),
              [&](int64_t begin, int64_t end) {
                PrefixSums<T> sums[kLinesInTurn];
                groups.walk(begin, end, [&](int64_t line, int width) {
                  for (int w = 0; w < width; ++w) sums[w] = {plan, line + w};
                  for (int64_t first = 0; first < length; first += kPrefixChunk) {
                    for (int w = 0; w < width; ++w)
                      sums[w].add_chunk(first, std::min<int64_t>(kPrefixChunk, length - first));
                  }
                });
              });
}
