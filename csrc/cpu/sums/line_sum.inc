// The whole sums of one line, or of some neighbours: estimated, and redone exactly where that
// fails.

template <class F>
struct Lines {
  const LinePlan& plan;
  int64_t first_line;
  int width;
  int64_t length;
  const int64_t* order;  // for index_add, the positions of the terms
  bool in_turn = false;  // whether they are strided runs that are only rounded side by side

  // `out` has a result for each line. For index_add, so has `inputs`.
  void sum_into(Strided out, Divisor divisor, const F* inputs, ParallelFor threads) const {
    int open[kRun], count = 0;
    const auto settle = [&](int c, Estimate sum) {
      if (!is_finite(plan.number) || !store_if_settled<F>(sum, divisor.count, out.dtype, out[c]))
        open[count++] = c;
    };
    if (width == 1) {
      const Estimate sum = with_input(estimate_alone(threads), inputs, 0);
      if (!store_quickly(sum, divisor, out)) settle(0, sum);
    } else {
      ColumnEstimates sums(width);
      in_turn ? estimate_in_turn(sums) : estimate_side_by_side(sums, inputs, threads);
      uint32_t holds[kRun];
      if (store_quickly(sums, divisor, out, holds)) return;
      for (int c = 0; c < width; ++c) {
        if (!holds[c]) settle(c, sums[c]);
      }
    }
    for (int *first = open, *end; first != open + count; first = end) {
      end = std::lower_bound(first, open + count, *first + kExactColumns);
      const ExactSums sums = sum_exactly(first, end, threads);
      for (int* c = first; c != end; ++c) {
        const LongSum<F>& sum = sums.of[c - first];
        inputs ? store_scaled<F>(sum, F(plan.number), inputs[*c], out.dtype, out[*c])
               : store_exact(sum, divisor.count, out.dtype, out[*c]);
      }
    }
  }

 private:
  struct ExactSums {
    std::vector<LongSum<F>> of;

    void merge(const ExactSums& other) {
      for (size_t i = 0; i < of.size(); ++i) of[i].merge(other.of[i]);
    }
  };

  int precision() const {
    return plan.op == LineOp::weight_gradient ? 24 : FloatFields::of(plan.dtype).precision;
  }

  bool is_strided() const { return plan.op == LineOp::sum && plan.along.rank == 1; }

  bool is_dense_bfloat16() const {
    return plan.dtype == DType::bfloat16 && is_strided() && plan.along.strides[kX][0] == 1;
  }

  bool can_round_quickly() const {
    return sizeof(F) == 4 && plan.result != DType::float64 && is_finite(plan.number);
  }

  EXACT_INLINE Estimate with_input(Estimate sum, const F* inputs, int c) const {
    if (!inputs) return sum;
    if (plan.number != 1) sum = sum.times(plan.number);
    return sum.add(inputs[c]), sum;
  }

  EXACT_INLINE bool store_quickly(Estimate sum, Divisor divisor, Strided out) const {
    if (!can_round_quickly()) return false;
    bool holds;
    visit_run<float>(out, [&](auto* to) EXACT_LAMBDA {
      using T = std::remove_pointer_t<decltype(to)>;
      const Quick<float> quick = round_quickly<T>(sum, divisor);
      *to = narrow<T>(quick.value), holds = quick.holds;
    });
    return holds;
  }

  bool store_quickly(const ColumnEstimates& sums, Divisor divisor, Strided out,
                     uint32_t* holds) const {
    if (!can_round_quickly()) return std::fill_n(holds, width, 0), false;
    alignas(kCacheLine) float results[kRun];
    bool all;
    visit_run<float>(out, [&](auto* to) {
      all = round_columns<std::remove_pointer_t<decltype(to)>>(sums, divisor, results, holds);
    });
    store_run(results, width, out);
    return all;
  }

  // The term at `position` of `count` lines, from the one that is `first` among these.
  EXACT_INLINE const F* across(int64_t position, int first, int count, F* buffer) const {
    if (order) position = order[position];
    const F* x = read_run(plan.across_of(kX, first_line + first, position), count, buffer);
    if constexpr (std::is_same_v<F, float>) {
      if (plan.op == LineOp::weight_gradient) {
        alignas(kCacheLine) float other[kRun];
        const float* gradient =
            read_run(plan.across_of(kSecond, first_line + first, position), count, other);
        const Statistics statistics = reinterpret_cast<const Statistics*>(
            plan.data[kStatistics])[plan.along.offset(kStatistics, position)];
#pragma GCC ivdep
        for (int c = 0; c < count; ++c) buffer[c] = gradient[c] * statistics.normalised(x[c]);
        return buffer;
      }
    }
    return x;
  }

  // Calls visit(terms, count) for the positions `begin` to `end` of line c, which is
  // the first unless they are strided.
  template <class Visitor>
  EXACT_INLINE void each_run(int c, int64_t begin, int64_t end, Visitor visit) const {
    alignas(kCacheLine) F buffer[kRun];
    for (; begin < end; begin += kRun) {
      const int count = std::min<int64_t>(kRun, end - begin);
      visit(is_strided() ? read_run(plan.along_of(kX, first_line + c, begin), count, buffer)
                         : gather(begin, count, buffer),
            count);
    }
  }

  const F* gather(int64_t begin, int count, F* buffer) const {
    if (order) {
      const Strided line = plan.along_of(kX, first_line);
      visit_run<F>(line, [&](const auto* x) {
        for (int i = 0; i < count; ++i) buffer[i] = widen(x[order[begin + i] * line.stride]);
      });
    } else if (plan.op == LineOp::weight_gradient) {
      for (int i = 0; i < count; ++i) across(begin + i, 0, 1, buffer + i);
    } else {
      const int64_t inner = plan.along.sizes[0];
      for (int i = 0, own; i < count; i += own) {
        own = std::min<int64_t>(count - i, inner - (begin + i) % inner);
        convert_run(plan.along_of(kX, first_line, begin + i), own, buffer + i);
      }
    }
    return buffer;
  }

  EXACT_INLINE Estimate estimate_alone(ParallelFor threads) const {
    Estimate total;
    add_in_parallel(threads, length, kGrain, total, [&](Estimate& sum, int64_t begin, int64_t end) {
      const int bits = precision();
      if (is_dense_bfloat16()) {
        const auto* x = reinterpret_cast<const BFloat16*>(plan.along_of(kX, first_line).data);
        for (; begin < end; begin += kRun) {
          const auto exact = exact_plain_sum(x + begin, std::min<int64_t>(kRun, end - begin));
          if (!exact) break;
          sum.add(*exact);
        }
      }
      each_run(0, begin, end, [&](const F* terms, int count) EXACT_LAMBDA {
        const Estimate own = estimate_run(terms, count, bits);
        length <= kRun ? void(sum = own) : sum.merge(own);
      });
    });
    return total;
  }

  void estimate_in_turn(ColumnEstimates& sums) const {
    alignas(kCacheLine) F buffer[kRun];
    const int bits = precision(), count = length;
    const int64_t step = plan.across.strides[kX][0] * size_of(plan.dtype);
    Strided line = plan.along_of(kX, first_line);
    int c = 0;
    for (const bool tries = is_dense_bfloat16(); tries && c < width; ++c, line.data += step) {
      const auto exact = exact_plain_sum(reinterpret_cast<const BFloat16*>(line.data), count);
      if (!exact) break;
      sums.set(c, {*exact, 0, 0});
    }
    for (; c < width; ++c, line.data += step)
      sums.set(c, estimate_run(read_run(line, count, buffer), count, bits));
  }

  void estimate_side_by_side(ColumnEstimates& total, const F* inputs, ParallelFor threads) const {
    const auto row = [&](int64_t position, F* buffer) {
      return across(position, 0, width, buffer);
    };
    add_in_parallel(threads, length, grain_for(width), total,
                    [&](ColumnEstimates& sums, int64_t begin, int64_t end) {
                      add_rows(sums, begin, end, precision(), row, F{});
                    });
    if (!inputs) return;
    const double alpha = plan.number;
    if (alpha != 1) total.update([&](Estimate sum, int) EXACT_LAMBDA { return sum.times(alpha); });
    total.update([&](Estimate sum, int c) EXACT_LAMBDA { return sum.add(inputs[c]), sum; });
  }

  // Of the lines that are listed from `first` to `end`.
  ExactSums sum_exactly(const int* first, const int* end, ParallelFor threads) const {
    ExactSums total{std::vector<LongSum<F>>(end - first)};
    const auto add = [&](ExactSums& sums, int64_t from, int64_t to) {
      if (width == 1 || in_turn) {
        for (const int* c = first; c != end; ++c) {
          each_run(*c, from, to,
                   [&](const F* terms, int count) { add_run(sums.of[c - first], terms, count); });
        }
        return;
      }
      const int span = end[-1] - *first + 1;
      add_rows(sums.of, first, span, from, to, [&](int64_t position, F* buffer) EXACT_LAMBDA {
        if (!order) {
          const Strided later =
              plan.across_of(kX, first_line + *first, position + kPrefetchColumns);
          prefetch(later.data, span * size_of(later.dtype));
        }
        return across(position, *first, span, buffer);
      });
    };
    add_in_parallel(threads, length, grain_for(end - first), total, add);
    return total;
  }
};
