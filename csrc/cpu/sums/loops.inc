// The sums, for one instruction set. F is the terms' compute type.

namespace {

// clang-format off
#include "../chunk.inc"
#include "../registers.inc"
#include "../fold.inc"
#include "../strided.inc"
#include "run_sum.inc"
#include "columns.inc"
#include "line_sum.inc"
#include "cumsum.inc"
// clang-format on

// Threads share out either the groups or each group's terms, whichever there is more of.
inline bool shares_terms(int64_t groups, int64_t terms_in_group) {
  return groups < 64 && terms_in_group > groups * kGrain;
}

template <class F>
void sum(const LinePlan& plan, ParallelFor parallel_for) {
  const int64_t length = plan.along.count();
  const bool is_across = plan.is_across_memory() || plan.op == LineOp::weight_gradient;
  const bool side_by_side =
      plan.across.sizes[0] >= kMinColumns && (is_across || length < kMinLineAlone);
  const bool in_turn =
      !side_by_side && plan.op == LineOp::sum && plan.along.rank == 1 && length <= kRun;
  const Groups groups(plan, in_turn         ? kLinesInTurn
                            : !side_by_side ? 1
                            : is_across     ? kRun
                                            : kRun / 8);
  const int64_t work = (length + 16) * std::min(groups.most, groups.neighbours);
  const bool inside = shares_terms(groups.count, work);
  const Divisor divisor = Divisor::of(plan.divisor);
  in_parallel(inside ? nullptr : parallel_for, groups.count, grain_for(work),
              [&](int64_t begin, int64_t end) {
                groups.walk(begin, end, [&](int64_t line, int width) {
                  const Lines<F> lines{plan, line, width, length, nullptr, in_turn};
                  lines.sum_into(plan.across_of(kOut, line), divisor, nullptr,
                                 inside ? parallel_for : nullptr);
                });
              });
}

template <class F>
void add_one_row(F* inputs, Strided source, int width, Strided out) {
  F buffer[kRun];
  const F* terms = read_run(source, width, buffer);
#pragma GCC ivdep
  for (int c = 0; c < width; ++c) inputs[c] = sum_of_two(inputs[c], terms[c]);
  store_run(inputs, width, out);
}

template <class F>
void index_add(const LinePlan& plan, ParallelFor parallel_for) {
  const RunsOfIndex runs(plan);
  const int64_t columns = plan.across.count();
  const Groups groups(plan, plan.across.sizes[0] >= kMinColumns ? kRun : 1);
  const auto add_run = [&](int64_t row, ParallelFor threads) {
    groups.walk(0, groups.count, [&](int64_t line, int width) {
      const Strided input = plan.across_of(kSecond, line, row);
      const Strided out = plan.across_of(kOut, line, row);
      if (runs.length(row) == 0) return copy_run(input, out, width);
      F inputs[kRun];
      convert_run(input, width, inputs);
      if (runs.length(row) == 1 && plan.number == 1)
        return add_one_row(inputs, plan.across_of(kX, line, *runs.order(row)), width, out);
      const Lines<F> lines{plan, line, width, runs.length(row), runs.order(row)};
      lines.sum_into(out, {1, 1, 0}, inputs, threads);
    });
  };
  // A run that is a large share of all would leave the other threads idle.
  const int64_t steps = plan.rows + plan.along.count();
  const int64_t width = std::clamp<int64_t>(groups.neighbours, 1, groups.most);
  const int64_t longest = std::max(steps / 64, 4 * kGrain / width);
  in_parallel(parallel_for, steps, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = runs.row_at(begin), last = runs.row_at(end); row < last; ++row) {
      if (runs.length(row) <= longest) add_run(row, nullptr);
    }
  });
  const DefaultFloatMode mode;
  for (int64_t row = 0; row < plan.rows; ++row) {
    if (runs.length(row) > longest) add_run(row, parallel_for);
  }
}

}  // namespace

void run_sums(const LinePlan& plan, ParallelFor parallel_for) {
  const bool is_double = plan.dtype == DType::float64;
  if (plan.op == LineOp::cumsum) {
    visit_float(plan.dtype, [&](auto stored) { cumsum<decltype(stored)>(plan, parallel_for); });
  } else if (plan.op == LineOp::index_add) {
    (is_double ? index_add<double> : index_add<float>)(plan, parallel_for);
  } else {
    (is_double ? sum<double> : sum<float>)(plan, parallel_for);
  }
}
