// The host's half of quantize's kernels.
#pragma once

#include "quantize_thread.h"
#include "schedule.h"

namespace exact::gpu {

inline bool suits_quantize_packs(const Plan& plan, int length) {
  for (int k = 0; k <= Quantize::kArity; ++k) {
    const Operand& operand = plan.operands[k];
    if (k > 1 + Quantize::kX && operand.strides[0] == 0) continue;
    const bool is_usual =
        k == 0 || (operand.dtype != DType::int16 && operand.dtype != DType::boolean);
    if (!is_usual || operand.strides[0] != 1 || !is_in_step(plan, operand, nullptr, length))
      return false;
  }
  return true;
}

template <class Grid, class X, class F, int Length, bool ByColumn, class Launch>
void launch_quantize(const Plan& plan, Launch launch) {
  constexpr int kParts = kQuantizePacksPerThread<X, Length>;
  using Kernel = QuantizeThread<Grid, X, F, Length, kParts, ByColumn>;
  const Operand &scale = plan.input(Quantize::kScale),
                &zero_point = plan.input(Quantize::kZeroPoint);
  const int d = plan.shape.sizes[plan.shape.rank - 1] == 1 ? 0 : plan.shape.rank - 1;
  const int64_t size = plan.shape.sizes[d], unit = d == 0 ? Length : 1;
  const bool in_one_part = transposed_dimension(plan) != 0 ||
                           (ByColumn && (scale.strides[d] | zero_point.strides[d]) != 0);
  const int64_t part = in_one_part ? size : ((size / unit - 1) / kParts + 1) * unit;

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
  job.slots_in_all = in_one_part ? job.slots : plan.shape.count() / Length;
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
    constexpr int kLength = kQuantizePackLength<X>;
    const int64_t columns = plan.shape.sizes[0], tail = columns % kLength;
    if (suits_quantize_packs(plan, kLength)) {
      if (tail == 0) {
        return (plan.input(Quantize::kScale).strides[0] |
                plan.input(Quantize::kZeroPoint).strides[0])
                   ? launch_quantize<Grid, X, F, kLength, true>(plan, launch)
                   : launch_quantize<Grid, X, F, kLength, false>(plan, launch);
      }
      if (columns >= kMinQuantizeRowWithOwnTail) return split(0, columns - tail);
    }
  }
  launch_quantize<Grid, X, F, 1, false>(plan, launch);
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
