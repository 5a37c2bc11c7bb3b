// Binds the CUDA back end to torch.
#ifndef USE_CUDA
#define USE_CUDA  // declares the stream getter, also in the headers of a CPU-only torch
#endif

#include "../cuda/run.h"
#include "call.h"

namespace exact {
namespace {

void run_on_cuda(const Plan& plan, Device device, bool) {
  const torch::stable::accelerator::DeviceGuard guard(device.index);
  void* stream;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device.index, &stream));
  cuda::run(plan, stream);
}

}  // namespace

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CUDA, library) {
  implement_operators<run_on_cuda>(library);
}

}  // namespace exact
