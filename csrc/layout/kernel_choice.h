// Picks the kernel for an operator from its operands' types, and the values of its numbers.
#pragma once

#include <algorithm>

#include "../math/ops.h"
#include "view.h"

namespace exact {

// `inputs` may gain constants that this object holds, so it has to outlive the plan.
class KernelChoice {
 public:
  KernelChoice(OpId op, DType result, const Inputs& operands) : kernel(op), inputs(operands) {
    const auto all_inputs = [&](auto test) {
      return std::all_of(inputs.begin(), inputs.end(),
                         [&](const View& x) { return test(x.dtype); });
    };
    const bool uniform = all_inputs([&](DType dtype) { return dtype == result; });
    if (op == OpId::div || op == OpId::reciprocal) {
      if (all_inputs([](DType dtype) { return !is_float(dtype); })) choose_integer_ratio();
    } else if (op == OpId::floor_divide || op == OpId::remainder) {
      if (result == DType::int64 && is_number(inputs.views[1])) choose_divider();
    } else if (op == OpId::rsqrt && uniform && size_of(result) == 2) {
      kernel = OpId::rsqrt_16;
    } else if (op == OpId::trunc_divide && uniform && result == DType::bfloat16) {
      kernel = OpId::trunc_bfloat16;
    } else if (op == OpId::trunc_divide && is_float(result)) {
      kernel = OpId::trunc_float;
    } else if (op == OpId::fma && uniform && result == DType::bfloat16) {
      kernel = OpId::fma_bfloat16;
    }
  }
  KernelChoice(const KernelChoice&) = delete;

  OpId kernel;
  Inputs inputs;

 private:
  static bool is_number(const View& input) { return input.rank == 0 && input.on_host; }
  static int64_t value_of(const View& number) {
    return read_as<int64_t>(number.data, number.dtype);
  }

  static bool fits_int32(const View& input) {
    return input.dtype < DType::int64 ||
           (is_number(input) && value_of(input) == int32_t(value_of(input)));
  }

  void append(int64_t value) {
    int64_t& constant = constants_[inputs.count] = value;
    inputs.views[inputs.count++] = {
        reinterpret_cast<char*>(&constant), DType::int64, 0, nullptr, nullptr, true};
  }

  void choose_integer_ratio() {
    View &a = inputs.views[0], &b = inputs.views[1];
    if (kernel == OpId::reciprocal) {
      append(1);
      std::swap(a, b);
    }
    if (const int is_unsigned = (a.dtype == DType::uint64) + 2 * (b.dtype == DType::uint64)) {
      append(is_unsigned);
      kernel = OpId::uint64_ratio;
    } else {
      kernel = fits_int32(a) && fits_int32(b) ? OpId::int32_ratio : OpId::int64_ratio;
    }
  }

  void choose_divider() {
    const int64_t divisor = value_of(inputs.views[1]);
    if (divisor < 2) return;
    const Int64Divider divider = Int64Divider::by(divisor);
    append(divider.multiplier);
    append(divider.shift);
    kernel = kernel == OpId::floor_divide ? OpId::floor_by_divider : OpId::remainder_by_divider;
  }

  int64_t constants_[kMaxInputs];
};

}  // namespace exact
