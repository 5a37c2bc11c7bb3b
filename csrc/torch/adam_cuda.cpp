// Binds Adam's CUDA kernel to torch.
#ifndef USE_CUDA
#define USE_CUDA  // declares the stream getter, also in the headers of a CPU-only torch
#endif

#include "../cuda/adam.h"
#include "adam.h"

namespace exact {
namespace {

void run_on_cuda(const std::vector<AdamUpdate>& updates, Device device) {
  const torch::stable::accelerator::DeviceGuard guard(device.index);
  void* stream;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device.index, &stream));
  cuda::run_adam(updates, stream);
}

}  // namespace

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CUDA, library) { implement_adam<run_on_cuda>(library); }

}  // namespace exact
