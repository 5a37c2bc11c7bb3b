// Binds the CUDA back end to torch.
#ifndef USE_CUDA
#define USE_CUDA  // declares the stream getter, also in the headers of a CPU-only torch
#endif

#include "../cuda/adam.h"
#include "../cuda/attention.h"
#include "../cuda/binned_sums.h"
#include "../cuda/driver.h"
#include "../cuda/fast_products.h"
#include "../cuda/fingerprint.h"
#include "../cuda/lines.h"
#include "../cuda/products.h"
#include "../cuda/routines.h"
#include "../cuda/run.h"
#include "adam.h"
#include "attention.h"
#include "binned_sums.h"
#include "checks.h"
#include "fingerprint.h"
#include "lines.h"
#include "products.h"
#include "routines.h"

namespace exact {
namespace {

template <class Enqueue>
void on_current_stream(Device device, Enqueue enqueue) {
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (!cuda::is_current(device.index)) {
    guard.emplace(device.index);
    cuda::make_current(device.index);
  }
  cuda::DeviceStream stream{device.index, nullptr};
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device.index, &stream.handle));
  enqueue(stream);
}

void run_plan(const Plan& plan, Device device, bool) {
  on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run(plan, stream); });
}

void run_lines(const LinePlan& plan, Device device) {
  on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run_lines(plan, stream); });
}

void run_products(const ProductPlan& plan, Device device) {
  on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run_products(plan, stream); });
}

void use_product_path(std::string name) { cuda::use_product_path(name); }

void run_fast_products(const FastPlan& plan, Device device) {
  on_current_stream(device,
                    [&](cuda::DeviceStream stream) { cuda::run_fast_products(plan, stream); });
}

void use_fast_kernel(std::string name) { cuda::use_fast_kernel(name); }

void run_attention(const AttentionPlan& plan, Device device) {
  on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run_attention(plan, stream); });
}

void run_fingerprint(const FingerprintPlan& plan, Device device) {
  on_current_stream(device,
                    [&](cuda::DeviceStream stream) { cuda::run_fingerprint(plan, stream); });
}

void run_binned_sums(const BinnedPlan& plan, Device device) {
  on_current_stream(device,
                    [&](cuda::DeviceStream stream) { cuda::run_binned_sums(plan, stream); });
}

void run_routine(const routines::Call& call, Device device) {
  on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run_routine(call, stream); });
}

void run_adam(const std::vector<AdamUpdate>& updates, Device device, bool check_only) {
  if (!check_only)
    on_current_stream(device, [&](cuda::DeviceStream stream) { cuda::run_adam(updates, stream); });
}

}  // namespace

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CUDA, library) {
  implement_operators<run_plan>(library);
  implement_lines<run_lines, run_plan>(library);
  implement_products<run_products, run_fast_products, run_plan>(library);
  implement_attention<run_attention, run_plan>(library);
  implement_adam<run_adam>(library);
  implement_fingerprint<run_fingerprint>(library);
  implement_binned_sums<run_binned_sums>(library);
  implement_routines<run_routine, run_products, run_fast_products>(library);
}

EXACT_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, library) {
  library.def("_cuda_product_path(str name) -> ()");
  library.def("_cuda_fast_kernel(str name) -> ()");
}

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CompositeExplicitAutograd, library) {
  library.impl("_cuda_product_path", TORCH_BOX(&use_product_path));
  library.impl("_cuda_fast_kernel", TORCH_BOX(&use_fast_kernel));
}

}  // namespace exact
