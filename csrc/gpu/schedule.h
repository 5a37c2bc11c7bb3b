// The host side of the pointwise kernels: turns a plan into launches.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include "../layout/plan.h"
#include "../math/float_mode.h"
#include "flat_thread.h"
#include "thread.h"

namespace exact::gpu {

// The kernel indexes in 32 bits, which is much quicker than 64. This names a dimension to halve if
// the plan is too large for that, and is -1 otherwise.
inline int dimension_to_split(const Plan& plan) {
  const Shape& shape = plan.shape;
  if (shape.rank > kMaxKernelRank) return shape.rank - 1;
  // Padding to whole tiles multiplies the slots by less than 4, which keeps them below 2^31.
  if (shape.count() > (int64_t(1) << 29)) {
    int outermost = shape.rank - 1;
    while (shape.sizes[outermost] == 1) --outermost;
    return outermost;
  }
  for (int k = 0; k <= plan.arity; ++k) {
    const auto span = [&](int d) { return (shape.sizes[d] - 1) * plan.operands[k].strides[d]; };
    int64_t total = 0;
    int widest = 0;
    for (int d = 0; d < shape.rank; ++d) {
      total += span(d);
      if (span(d) > span(widest)) widest = d;
    }
    if (total > INT32_MAX) return widest;
  }
  return -1;
}

// About half of `size`, rounded so that the second half stays aligned.
inline int64_t middle_of(int64_t size) { return size < 1024 ? size / 2 : size / 512 * 256; }

inline Plan slice(Plan plan, int dimension, int64_t begin, int64_t end) {
  plan.shape.sizes[dimension] = end - begin;
  for (int k = 0; k <= plan.arity; ++k) {
    Operand& operand = plan.operands[k];
    operand.data += begin * operand.strides[dimension] * size_of(operand.dtype);
  }
  while (plan.shape.rank > 2 && plan.shape.sizes[plan.shape.rank - 1] == 1) --plan.shape.rank;
  return plan;
}

// Whether the rows of `operand` start at the same place within a pack as those of `other`, or on
// a pack's boundary if there is no other.
inline bool is_in_step(const Plan& plan, const Operand& operand, const Operand* other, int length) {
  const auto start = [](const Operand& x) { return uintptr_t(x.data) / size_of(x.dtype); };
  uint64_t lags = start(operand) - (other ? start(*other) : 0);
  for (int d = 1; d < plan.shape.rank; ++d)
    lags |= operand.strides[d] - (other ? other->strides[d] : 0);
  return lags % length == 0;
}

// How the kernel reads this input. Empty if it cannot be read in packs of this length.
template <class T>
std::optional<Access> choose_access(const Plan& plan, const Operand& input, int length) {
  const bool native = input.dtype == kDTypeOf<T>;
  if (input.on_host) return Access::immediate;
  if (input.strides[0] == 0 || length == 1)
    return native ? Access::single : Access::converted_single;
  const bool aligned = input.strides[0] == 1 && is_in_step(plan, input, &plan.out(), length);
  if (!native) {
    const bool convertible =
        kConvertsPacks<T> && size_of(input.dtype) <= int(sizeof(T)) && input.dtype != DType::uint64;
    return aligned && convertible ? std::optional(Access::converted) : std::nullopt;
  }
  if (input.strides[0] == 1) return aligned ? Access::aligned : Access::unaligned;
  // Without a tile's other rows to share its cache lines, a strided pack wastes most of each.
  return transposed_dimension(plan) ? std::optional(Access::strided) : std::nullopt;
}

template <class Op>
bool suits_packs(const Plan& plan) {
  for (int k = 0; k < plan.arity; ++k) {
    if (!choose_access<typename Op::Operand>(plan, plan.input(k), kPackLength<Op>)) return false;
  }
  return plan.out().dtype == plan.result && plan.out().strides[0] == 1;
}

template <class C>
uint64_t immediate_of(const Operand& operand) {
  const DefaultFloatMode mode;
  const C value = read_as<C>(operand.data, operand.dtype);
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(value));
  asm volatile("" : "+r"(bits));  // keeps the conversion inside the mode's scope
  return bits;
}

template <int Arity>
void lay_out_slots(Job<Arity>& job, bool transposed) {
  const auto log2_within = [](uint32_t most, uint32_t size) {
    return std::min<uint32_t>(most, 63 - leading_zeros(size));
  };
  job.tiled = transposed;
  job.tile_columns_log2 = transposed ? log2_within(kTileColumnsLog2, job.packs) : 0;
  job.tile_rows_log2 = transposed ? log2_within(kTileRowsLog2, job.rows) : 0;
  job.tiles_per_row = Divider::by(((job.packs - 1) >> job.tile_columns_log2) + 1);
  const uint32_t tiles = job.tiles_per_row.divisor * (((job.rows - 1) >> job.tile_rows_log2) + 1);
  job.slots = tiles << (job.tile_columns_log2 + job.tile_rows_log2);
}

// Numbers are converted to C. access(input) says how an input is read.
template <class C, int Arity, class Packing, class ChooseAccess>
Job<Arity> make_job(const Plan& plan, ChooseAccess access) {
  const Shape& shape = plan.shape;
  // A tile's rows have to be neighbours in the transposed operand, so that dimension comes first.
  const int transposed = transposed_dimension(plan);
  int order[kMaxKernelRank];
  std::iota(order, order + shape.rank, 0);
  if (transposed) std::swap(order[1], order[transposed]);

  Job<Arity> job{};
  job.middle_rank = shape.rank - 2;
  for (int d = 0; d < job.middle_rank; ++d)
    job.middle_sizes[d] = Divider::by(shape.sizes[order[d + 1]]);
  for (int k = 0; k <= Arity; ++k) {
    const Operand& operand = plan.operands[k];
    Stream& stream = job.streams[k];
    stream.data = operand.data;
    if (operand.on_host) stream.immediate = immediate_of<C>(operand);
    stream.dtype = operand.dtype;
    if (k > 0) stream.access = access(operand);
    stream.column_stride = operand.strides[0];
    stream.outermost_stride = operand.strides[order[shape.rank - 1]];
    for (int d = 0; d < job.middle_rank; ++d)
      stream.middle_strides[d] = operand.strides[order[d + 1]];
  }
  job.columns = shape.sizes[0];
  job.packs = (job.columns - 1) / Packing::kLength + (Packing::kRagged ? 2 : 1);
  job.rows = shape.count() / shape.sizes[0];
  lay_out_slots(job, transposed != 0);
  return job;
}

// For a plan of whole packs. Empty unless it is one row of adjacent elements and numbers.
template <class Op>
std::optional<FlatJob<Op::kArity>> make_flat_job(const Plan& plan) {
  using T = typename Op::Operand;
  if (plan.shape.count() != plan.shape.sizes[0]) return std::nullopt;
  FlatJob<Op::kArity> job{};
  job.out = plan.out().data;
  job.packs = plan.shape.sizes[0] / kPackLength<Op>;
  for (int k = 0; k < Op::kArity; ++k) {
    const Operand& input = plan.input(k);
    job.access[k] = *choose_access<T>(plan, input, kPackLength<Op>);
    job.inputs[k].data = input.data;
    if (job.access[k] == Access::immediate) {
      job.inputs[k].immediate = immediate_of<Compute<T>>(input);
    } else if (job.access[k] > Access::unaligned) {
      return std::nullopt;
    }
  }
  return job;
}

// Calls launch(Kernel{}, job, blocks) for each launch that the plan takes.
template <class Op, class Launch>
void schedule(const Plan& plan, Launch launch) {
  const auto split = [&](int d, int64_t at) {
    schedule<Op>(slice(plan, d, 0, at), launch);
    schedule<Op>(slice(plan, d, at, plan.shape.sizes[d]), launch);
  };
  const auto start = [&](auto kernel, const auto& job) { launch(kernel, job, kernel.blocks(job)); };
  const auto run = [&](auto packing) {
    using T = typename Op::Operand;
    using Packing = decltype(packing);
    const auto access = [&](const Operand& x) {
      return *choose_access<T>(plan, x, Packing::kLength);
    };
    start(Thread<Op, Packing>{}, make_job<Compute<T>, Op::kArity, Packing>(plan, access));
  };

  if (const int d = dimension_to_split(plan); d >= 0)
    return split(d, middle_of(plan.shape.sizes[d]));
  if constexpr (!Op::kIsRare) {
    constexpr int kLength = kPackLength<Op>;
    const int64_t columns = plan.shape.sizes[0], tail = columns % kLength;
    if (!suits_packs<Op>(plan)) return run(Singles{});
    if (is_in_step(plan, plan.out(), nullptr, kLength)) {
      if (tail == 0) {
        const auto flat = make_flat_job<Op>(plan);
        return flat ? start(FlatThread<Op>{}, *flat) : run(WholePacks<Op>{});
      }
      if (columns >= kMinRowWithOwnTail) return split(0, columns - tail);
    }
    if (columns >= kMinRaggedPacks * kLength) return run(RaggedPacks<Op>{});
  }
  run(Singles{});
}

// Schedules a plan of this family whose result has the type R. quantize overloads it.
template <class R, class Family, class Launch>
void schedule_family(Family, const Plan& plan, Launch launch) {
  Family::template visit<R>(plan.kernel, [&](auto op) { schedule<decltype(op)>(plan, launch); });
}

}  // namespace exact::gpu
