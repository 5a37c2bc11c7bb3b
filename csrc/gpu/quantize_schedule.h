// The host side of quantize's kernels: turns a plan into launches.
#pragma once

#include "quantize_thread.h"
#include "schedule.h"

namespace exact::gpu {

// Empty if packs cannot be used. The last pack of `whole` and `by_column` rows may be incomplete.
inline std::optional<QuantizeRows> quantize_rows(const Plan& plan, int length) {
  const auto is_packed = [&](const Operand& operand, const Operand* other = nullptr) {
    return operand.strides[0] == 1 && is_in_step(plan, operand, other, length);
  };
  if (plan.out().strides[0] != 1 || !is_packed(plan.input(Quantize::kX), &plan.out())) return {};
  bool by_column = false;
  for (const int k : {Quantize::kScale, Quantize::kZeroPoint}) {
    const Operand& input = plan.input(k);
    if (input.strides[0] == 0) continue;
    if (!is_packed(input) || input.dtype == DType::int16 || input.dtype == DType::boolean)
      return {};
    by_column = true;
  }
  const int64_t columns = plan.shape.sizes[0];
  if (is_packed(plan.out()) && (columns % length == 0 || columns >= kMinQuantizeRowWithOwnTail))
    return by_column ? QuantizeRows::by_column : QuantizeRows::whole;
  if (by_column || columns == plan.shape.count() || columns < kMinRaggedPacks * length) return {};
  return QuantizeRows::ragged;
}

template <class Grid, class X, class F, int Length, QuantizeRows kRows, class Launch>
void launch_quantize(const Plan& plan, Launch launch) {
  constexpr int kParts = kQuantizeParts;
  using Kernel = QuantizeThread<Grid, X, F, Length, kParts, kRows>;
  const Operand &scale = plan.input(Quantize::kScale),
                &zero_point = plan.input(Quantize::kZeroPoint);
  const int d = plan.shape.sizes[plan.shape.rank - 1] == 1 ? 0 : plan.shape.rank - 1;
  const int64_t size = plan.shape.sizes[d],
                unit = d == 0 || kRows == QuantizeRows::ragged ? Length : 1;
  const bool in_one_part =
      transposed_dimension(plan) != 0 ||
      (kRows == QuantizeRows::by_column && (scale.strides[d] | zero_point.strides[d]) != 0);
  const int64_t part =
      in_one_part ? size : std::min(size, ((size - 1) / (unit * kParts) + 1) * unit);

  const auto access = [&](const Operand& input) {
    return input.on_host           ? Access::immediate
           : input.strides[0] == 1 ? Access::aligned
                                   : Access::single;
  };
  typename Kernel::Job job{
      make_job<F, Quantize::kArity, typename Kernel::Packing>(slice(plan, d, 0, part), access),
      {},
      0,
      {F(plan.settings[0]), F(plan.settings[1])},
      0};
  for (int k = 0; k <= Quantize::kArity; ++k) job.steps[k] = part * plan.operands[k].strides[d];
  job.slots_in_all = in_one_part ? job.slots : job.slots * size / part;
  if (zero_point.on_host)
    job.exact_zero_point = read_as<int64_t>(zero_point.data, zero_point.dtype);
  launch(Kernel{}, job, Kernel::blocks(job));
}

template <class Grid, class X, class F, class Launch>
void schedule_quantize(const Plan& plan, Launch launch) {
  const auto split = [&](int d, int64_t at) {
    schedule_quantize<Grid, X, F>(slice(plan, d, 0, at), launch);
    schedule_quantize<Grid, X, F>(slice(plan, d, at, plan.shape.sizes[d]), launch);
  };
  if (const int d = dimension_to_split(plan); d >= 0)
    return split(d, middle_of(plan.shape.sizes[d]));
  if constexpr (!std::is_void_v<X>) {
    constexpr int kLength = kPackBytes / sizeof(X);
    const int64_t columns = plan.shape.sizes[0], tail = columns % kLength;
    if (const auto rows = quantize_rows(plan, kLength)) {
      using Rows = QuantizeRows;
      if (rows == Rows::ragged)
        return launch_quantize<Grid, X, F, kLength, Rows::ragged>(plan, launch);
      if (tail != 0) return split(0, columns - tail);
      return rows == Rows::whole
                 ? launch_quantize<Grid, X, F, kLength, Rows::whole>(plan, launch)
                 : launch_quantize<Grid, X, F, kLength, Rows::by_column>(plan, launch);
    }
  }
  launch_quantize<Grid, X, F, 1, QuantizeRows::whole>(plan, launch);
}

template <class R, class Launch>
void schedule_family(Quantize, const Plan& plan, Launch launch) {
  Quantize::visit<R>(plan.kernel, [&](auto grid) {
    using Grid = decltype(grid);
    using F = std::conditional_t<Quantize::kFitsFloat32<R>, float, double>;
    const Operand& x = plan.input(Quantize::kX);
    if (x.dtype == DType::float64 || plan.input(Quantize::kScale).dtype == DType::float64)
      return schedule_quantize<Grid, void, double>(plan, launch);
    if (x.on_host) return schedule_quantize<Grid, void, F>(plan, launch);
    if (x.dtype == DType::float16) return schedule_quantize<Grid, Half, F>(plan, launch);
    if (x.dtype == DType::bfloat16) return schedule_quantize<Grid, BFloat16, F>(plan, launch);
    schedule_quantize<Grid, float, F>(plan, launch);
  });
}

}  // namespace exact::gpu
