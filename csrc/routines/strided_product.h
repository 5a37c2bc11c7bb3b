// Sums of products of two float32 arrays, which may overlap themselves or be broadcast along any
// axis: the real result, rounded once. A convolution is one, with no copy of its input.
//
// The products are exact in float64, and an addition loses at most 2^-53 of its result. So the sum
// of the magnitudes of all partial sums bounds the error, and is zero if all terms are.
#pragma once

#include "call.h"
#include "exact_dot.h"

namespace exact::routines {

// Over one axis: its size, and its strides in elements.
struct Loop {
  int64_t size = 1, a = 0, b = 0, bias = 0, out = 0;

  // Takes this axis's digit from the end of `index`, and adds its offsets to `place`, whose size
  // becomes that position.
  EXACT_INLINE void take(uint64_t& index, Loop& place, int run = 1) const {
    place.size = take_digit(index, (uint64_t(size) + run - 1) / run) * run;
    place.move(*this, place.size);
  }

  EXACT_INLINE void move(const Loop& along, int64_t steps) {
    a += along.a * steps, b += along.b * steps;
    bias += along.bias * steps, out += along.out * steps;
  }
};

struct RunningSum {
  double sum, sizes;

  EXACT_INLINE void merge(RunningSum other) {
    sum += other.sum, sizes += other.sizes + libm::fabs(sum);
  }

  // The bound has room for the roundings of `sizes`, and of sum ± error.
  template <class T>
  EXACT_INLINE Quick<float> rounded() const {
    return round_interval<T>(sum, is_finite(sum) ? 0x1.1p-52 * sizes : 0);
  }
};

struct StridedTerms {
  static constexpr int kAxes = 4;

  const float *a, *b, *bias;  // the last may be null
  Loop axes[kAxes];           // the innermost first

  EXACT_INLINE StridedTerms at(const Loop& place) const {
    StridedTerms own = *this;
    own.a += place.a, own.b += place.b, own.bias += bias ? place.bias : 0;
    return own;
  }

  // Calls visit(a, b) with the places of each term's factors.
  template <class Visitor>
  EXACT_INLINE void each(const float* from_a, const float* from_b, Visitor visit) const {
    EXACT_KEEP_LOOP
    for (int64_t i = 0; i < axes[3].size; ++i) {
      EXACT_KEEP_LOOP
      for (int64_t j = 0; j < axes[2].size; ++j) {
        const float *row_a = from_a + i * axes[3].a + j * axes[2].a,
                    *row_b = from_b + i * axes[3].b + j * axes[2].b;
        EXACT_KEEP_LOOP
        for (int64_t k = axes[1].size; k > 0; --k, row_a += axes[1].a, row_b += axes[1].b) {
          const float *x = row_a, *y = row_b;
          for (int l = axes[0].size; l > 0; --l, x += axes[0].a, y += axes[0].b) visit(x, y);
        }
      }
    }
  }

  template <class Sum>
  EXACT_INLINE void add_to(Sum& sum) const {
    if (bias) sum.add(double(*bias), 1.0);
    each(a, b, [&](const float* x, const float* y) EXACT_LAMBDA { sum.add(*x, *y); });
  }
};

EXACT_RARE void redo_strided_sum(StridedTerms terms, DType dtype, void* to) {
  store_short_dot(terms, dtype, to);
}

struct StridedSums {
  static constexpr int kRows = kOnGpu ? 4 : 2, kMostOthers = 8, kLeastBlocks = 3;

  StridedTerms terms;
  Loop lanes, rows, others[kMostOthers];  // the axes of the results
  int32_t rank;                           // of the others
  char* out;
  DType dtype;
  bool is_partial;  // if so, `out` takes RunningSums
};

// A member has kRows by `Count` results. From one lane to the next, `a` moves by one element and
// `b` by `StepOfB`, unless that is negative.
template <int Count, int StepOfB, bool HasFma>
struct AddStrided : StridedSums {
  EXACT_INLINE void operator()(uint64_t index) const {
    Loop place;
    lanes.take(index, place, Count);
    int count = lesser(Count, lanes.size - place.size), skipped = 0;
    if constexpr (StepOfB >= 0) skipped = Count - count, place.move(lanes, -skipped), count = Count;
    rows.take(index, place, kRows);
    const int height = lesser(kRows, rows.size - place.size);
    EXACT_KEEP_LOOP
    for (int d = 0; d < rank; ++d) others[d].take(index, place);

    double sums[kRows][Count], sizes[kRows][Count] = {};
    int64_t of_a[kRows], of_b[kRows];
    EXACT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int own = lesser(r, height - 1);
      of_a[r] = own * rows.a, of_b[r] = own * rows.b;
      for (int c = 0; c < Count; ++c) {
        const int64_t at = place.bias + own * rows.bias + lesser(c, count - 1) * lanes.bias;
        sums[r][c] = terms.bias ? terms.bias[at] + 0.0 : 0;
      }
    }
    const auto add_all = [&](auto shares_b) EXACT_LAMBDA {
      terms.each(terms.a + place.a, terms.b + place.b, [&](auto* a, auto* b) EXACT_LAMBDA {
        EXACT_UNROLL
        for (int r = 0; r < kRows; ++r) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) {
            const int lane = lesser(c, count - 1);
            const double x = a[of_a[r] + (StepOfB < 0 ? lane * lanes.a : c)];
            const double y = b[(decltype(shares_b)::value ? 0 : of_b[r]) +
                               (StepOfB < 0 ? lane * lanes.b : c * StepOfB)];
            sums[r][c] = HasFma ? libm::fma(x, y, sums[r][c]) : x * y + sums[r][c];
            sizes[r][c] += libm::fabs(sums[r][c]);
          }
        }
      });
    };
    rows.b == 0 ? add_all(std::true_type{}) : add_all(std::false_type{});

    uint32_t open = 0;
    const auto each_result = [&](auto visit) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        for (int c = skipped; c < count && r < height; ++c)
          visit(r, c, place.out + r * rows.out + c * lanes.out);
      }
    };
    if (is_partial) {
      return each_result([&](int r, int c, int64_t at) EXACT_LAMBDA {
        reinterpret_cast<RunningSum*>(out)[at] = {sums[r][c], sizes[r][c]};
      });
    }
    visit_short_float(dtype, [&](auto stored) EXACT_LAMBDA {
      using T = decltype(stored);
      T values[kRows][Count];
      uint32_t is_open[kRows][Count];
      EXACT_UNROLL
      for (int r = 0; r < kRows; ++r) {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const Quick<float> quick = RunningSum{sums[r][c], sizes[r][c]}.rounded<T>();
          values[r][c] = narrow<T>(quick.value), is_open[r][c] = !quick.holds;
        }
      }
      each_result([&](int r, int c, int64_t at) EXACT_LAMBDA {
        reinterpret_cast<T*>(out)[at] = values[r][c], open |= is_open[r][c] << (r * Count + c);
      });
    });
    EXACT_KEEP_LOOP
    for (int n = 0; open != 0; open >>= 1, ++n) {
      if (!(open & 1)) continue;
      Loop own = place;
      own.move(rows, n / Count), own.move(lanes, n % Count);
      redo_strided_sum(terms.at(own), dtype, out + own.out * size_of(dtype));
    }
  }
};

// A team adds up the parts of one result, and shares its terms if they leave it open.
struct MergeParts {
  static constexpr int kMostAxes = 6, kLeastBlocks = 4;

  StridedTerms terms;
  Loop results[kMostAxes];
  const RunningSum* parts;
  int64_t count, term_count;  // of each result
  int32_t members;
  char* out;
  DType dtype;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    Loop place;
    uint64_t index = item;
    EXACT_KEEP_LOOP
    for (int d = 0; d < kMostAxes; ++d) results[d].take(index, place);
    char* to = out + place.out * size_of(dtype);
    const StridedTerms own = terms.at(place);
    int* is_open = reinterpret_cast<int*>(team.shared());
    RunningSum* sums = reinterpret_cast<RunningSum*>(team.shared() + 16);
    team.each(members, [&](int member) EXACT_LAMBDA {
      RunningSum sum{member == 0 && own.bias ? *own.bias + 0.0 : 0, 0};
      for (int64_t k = member; k < count; k += members) sum.merge(parts[item * count + k]);
      sums[member] = sum;
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      RunningSum sum{0, 0};
      for (int k = 0; k < members; ++k) sum.merge(sums[k]);
      visit_short_float(dtype, [&](auto stored) EXACT_LAMBDA {
        using T = decltype(stored);
        const Quick<float> quick = sum.rounded<T>();
        *reinterpret_cast<T*>(to) = narrow<T>(quick.value), *is_open = !quick.holds;
      });
    });
    if (!*is_open) return;

    Estimate* estimates = reinterpret_cast<Estimate*>(sums);
    team.each(members, [&](int member) EXACT_LAMBDA {
      Estimate sum;
      for (int64_t k = member; k < term_count; k += members) {
        Loop term;
        uint64_t rest = k;
        for (const Loop& axis : terms.axes) axis.take(rest, term);
        sum.add(double(own.a[term.a]) * double(own.b[term.b]));
      }
      estimates[member] = sum;
    });
    team.each(1, [&](int) EXACT_LAMBDA {
      Estimate sum;
      sum.add(own.bias ? *own.bias : 0);
      for (int k = 0; k < members; ++k) sum.merge(estimates[k]);
      if (!store_if_settled<float>(sum, 1, dtype, to))
        store_exact_dot<ExactShortDot>(own, dtype, to);
    });
  }
};

template <class Backend>
class StridedProduct {
 public:
  using Loops = std::vector<Loop>;

  StridedProduct(const Call& call, Backend& backend, const float* a, const float* b)
      : call_(call), backend_(backend), a_(a), b_(b) {}

  // Up to 6 axes of results, and 4 of terms.
  void run(Loops results, Loops terms, const float* bias, const View& out) const {
    for (const Loop& axis : terms) require(axis.size <= INT32_MAX, "an axis has 2^31 terms");
    results = by_stride(results), terms = by_stride(terms);
    const int64_t count = count_of(results), term_count = count_of(terms);
    // Few results, or none that lie along memory: each is cut into parts.
    const bool lacks_lanes = lane_cost(terms) < lane_cost(results) && term_count > count;
    int64_t wanted = std::min(std::max<int64_t>(kLeastSums / count, lacks_lanes * kLeastLanes),
                              term_count / kLeastTerms);
    if (wanted < 2) return add(results, terms_of(terms, bias), out.data, out.dtype, false);

    MergeParts merge{terms_of(terms, bias), {}, nullptr, 0, term_count, 1, out.data, out.dtype};
    std::copy(results.begin(), results.end(), merge.results);
    if (!lacks_lanes) std::reverse(terms.begin(), terms.end());
    if (lacks_lanes) std::reverse(terms.begin() + 1, terms.end());
    Loops spread;
    size_t cut = 0;
    int64_t whole = 1;
    for (; terms[cut].size < wanted; wanted = runs_of(wanted, terms[cut].size), ++cut) {
      spread.push_back({terms[cut].size, terms[cut].a, terms[cut].b, 0, whole});
      whole *= terms[cut].size;
    }
    // Every `wanted`-th term of this axis goes to one part, and any left over to parts of their
    // own.
    const Loop last = terms[cut];
    const int64_t left = last.size % wanted;
    merge.count = whole * (wanted + left);
    RunningSum* parts = call_.allocate<RunningSum>(count * merge.count);
    int64_t stride = merge.count;
    for (const Loop& axis : results) {
      spread.push_back({axis.size, axis.a, axis.b, 0, stride});
      stride *= axis.size;
    }
    terms.erase(terms.begin(), terms.begin() + cut);
    const auto add_parts = [&](int64_t width, int64_t depth, int64_t first, RunningSum* to) {
      Loops own = spread;
      own.push_back({width, last.a, last.b, 0, whole});
      terms[0] = {depth, last.a * width, last.b * width};
      add(by_stride(own),
          terms_of(by_stride(terms), nullptr).at({1, last.a * first, last.b * first}),
          reinterpret_cast<char*>(to), out.dtype, true);
    };
    add_parts(wanted, last.size / wanted, 0, parts);
    if (left) add_parts(left, 1, last.size - left, parts + whole * wanted);
    merge.parts = parts, merge.members = !kOnGpu ? 1 : term_count > 1 << 15 ? 128 : 32;
    backend_.teams(merge, count,
                   {merge.members, 16 + merge.members * int64_t(sizeof(Estimate)), merge.count});
  }

 private:
  static constexpr int kLanes = lanes<Backend, double>(2);
  static constexpr int64_t kLeastSums = kOnGpu ? 1 << 20 : 1 << 10, kLeastTerms = 64;
  static constexpr int64_t kLeastLanes = kOnGpu ? 32 : 64;

  static int64_t count_of(const Loops& axes) {
    int64_t count = 1;
    for (const Loop& axis : axes) count *= axis.size;
    return count;
  }

  // How badly an axis suits lanes, which like long runs along memory.
  static std::pair<int64_t, int64_t> cost_of(const Loop& axis) {
    const int64_t stride = axis.a == 0 ? 1 << 20 : std::max(axis.a, axis.b);
    return {stride * (axis.size < std::max(kLanes, 8) ? 4 : 1), -std::min(axis.size, kLeastLanes)};
  }

  static std::pair<int64_t, int64_t> lane_cost(const Loops& axes) {
    return axes.empty() ? std::pair<int64_t, int64_t>{INT64_MAX, 0} : cost_of(axes[0]);
  }

  static Loops by_stride(Loops axes) {
    axes.erase(std::remove_if(axes.begin(), axes.end(), [](Loop own) { return own.size == 1; }),
               axes.end());
    std::stable_sort(axes.begin(), axes.end(),
                     [](const Loop& x, const Loop& y) { return cost_of(x) < cost_of(y); });
    return axes;
  }

  StridedTerms terms_of(const Loops& axes, const float* bias) const {
    StridedTerms terms{a_, b_, bias, {}};
    std::copy(axes.begin(), axes.end(), terms.axes);
    return terms;
  }

  void add(Loops axes, const StridedTerms& terms, char* out, DType dtype, bool is_partial) const {
    StridedSums sums{terms, {}, {}, {}, 0, out, dtype, is_partial};
    const auto remove = [&](auto found) {
      if (axes.empty()) return Loop{};
      if (found == axes.end()) found = axes.begin();
      const Loop axis = *found;
      axes.erase(found);
      return axis;
    };
    sums.lanes = remove(axes.begin());
    sums.rows = remove(std::find_if(axes.begin(), axes.end(), [](Loop own) { return own.b == 0; }));
    sums.rank = std::copy(axes.begin(), axes.end(), sums.others) - sums.others;
    const int64_t members =
        runs_of(sums.lanes.size, kLanes) * runs_of(sums.rows.size, sums.kRows) * count_of(axes);
    const int64_t cost = kLanes * (16 + count_of({std::begin(terms.axes), std::end(terms.axes)}));
    constexpr bool kHasFma = Backend::kVectorBytes != 16;
    if constexpr (kLanes > 1) {
      if (sums.lanes.a == 1 && sums.lanes.size >= kLanes && sums.lanes.b <= 1) {
        return sums.lanes.b ? each(backend_, AddStrided<kLanes, 1, kHasFma>{sums}, members, cost)
                            : each(backend_, AddStrided<kLanes, 0, kHasFma>{sums}, members, cost);
      }
    }
    each(backend_, AddStrided<kLanes, -1, kHasFma>{sums}, members, cost);
  }

  const Call& call_;
  Backend& backend_;
  const float *a_, *b_;
};

}  // namespace exact::routines
