#include "../math/quantize/family.h"
#include "call.h"
#include "operands.h"

namespace exact {
namespace {

struct Target {
  int32_t torch_dtype;
  Quantize::Index grid;
  DType stored_as;
  double least, most;
};

const Target kTargets[] = {
    {aoti_torch_dtype_int8(), Quantize::integer, DType::uint8, INT8_MIN, INT8_MAX},
    {aoti_torch_dtype_uint8(), Quantize::integer, DType::uint8, 0, UINT8_MAX},
    {aoti_torch_dtype_int16(), Quantize::integer, DType::int16, INT16_MIN, INT16_MAX},
    {aoti_torch_dtype_int32(), Quantize::integer, DType::int32, INT32_MIN, INT32_MAX},
    {aoti_torch_dtype_float8_e4m3fn(), Quantize::float8_e4m3fn, DType::uint8, -448, 448},
    {aoti_torch_dtype_float8_e5m2(), Quantize::float8_e5m2, DType::uint8, -57344, 57344},
};

const Target& target_of(int32_t torch_dtype) {
  for (const Target& target : kTargets) {
    if (target.torch_dtype == torch_dtype) return target;
  }
  refuse("dtype must be int8, uint8, int16, int32, float8_e4m3fn or float8_e5m2");
}

// Python has made these checks, with fuller messages, unless the native operator is called
// directly.
void call(bool into, StableIValue* stack, RunPlan* run) {
  const StableIValue* settings = stack + Quantize::kArity;
  Operands operands(stack, Quantize::kArity, into ? &settings[3] : nullptr);
  const double least = bit_cast<double>(settings[0]), most = bit_cast<double>(settings[1]);
  const Target& target = target_of(int32_t(settings[2]));
  if (!(target.least <= least && least <= most && most <= target.most))
    refuse("min and max must be in order, and within the dtype's range");
  if (into && operands.out_tensor().torch_dtype() != target.torch_dtype)
    refuse("out must have the dtype that is asked for");
  operands.view(target.stored_as);
  const DType x = operands.inputs.views[Quantize::kX].dtype;
  const DType scale = operands.inputs.views[Quantize::kScale].dtype;
  if (!is_float(x) || !is_float(scale) ||
      operands.inputs.views[Quantize::kZeroPoint].dtype > DType::int64)
    refuse("x and scale must be floats, and zero_point an integer that int64 can hold");

  const Device device = operands.prepare_out(target.torch_dtype);
  if (operands.out.extent() != 0) {
    Plan plan =
        make_plan({Quantize::kId, target.grid}, target.stored_as, operands.out, operands.inputs);
    plan.in_float64 =
        x == DType::float64 || scale == DType::float64 || target.stored_as == DType::int32;
    plan.settings[0] = least == 0 ? 0 : least;  // not -0
    plan.settings[1] = most == 0 ? 0 : most;
    run(plan, device, !into);
  }
  if (!into) stack[0] = operands.release_out();
}

}  // namespace

void call_quantize(bool into, StableIValue* stack, RunPlan* run) {
  naming_errors("quantize", [&] { call(into, stack, run); });
}

}  // namespace exact
