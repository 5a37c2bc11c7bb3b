#include "fingerprint.h"

#include "checks.h"

namespace exact {
namespace {

DType integer_like(const Tensor& tensor) {
  switch (aoti_torch_dtype_element_size(tensor.torch_dtype())) {
    case 1: return DType::int8;
    case 2: return DType::int16;
    case 4: return DType::int32;
    case 8: return DType::int64;
    default: refuse("elements may have at most 8 bytes");
  }
}

}  // namespace

void call_fingerprint(StableIValue* stack, RunFingerprint* run) {
  const Tensor tensor(stack[0]), sums(stack[2]);
  const auto largest = torch::stable::detail::to<int64_t>(stack[1]);
  const auto slot = torch::stable::detail::to<int64_t>(stack[3]);
  naming_errors("record", [&] {
    const Device device = tensor.device();
    require(!(sums.device() != device), "the sums must be on the tensor's device");
    const View view = tensor.read(integer_like(tensor)), out = sums.write();
    require(out.dtype == DType::int64 && out.rank == 1 && slot >= 0 && slot < out.sizes[0],
            "the sums must be an int64 vector that has the slot");
    if (view.extent() == 0) return;
    require(view.data != nullptr, "the tensor has no data");
    uint64_t* sum = reinterpret_cast<uint64_t*>(out.data) + slot * out.strides[0];
    run(make_fingerprint_plan(view, largest, sum), device);
  });
}

}  // namespace exact
