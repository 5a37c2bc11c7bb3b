// Binds the SYCL back end to torch's XPU device.
#include "../sycl/adam.h"
#include "../sycl/attention.h"
#include "../sycl/binned_sums.h"
#include "../sycl/fast_products.h"
#include "../sycl/fingerprint.h"
#include "../sycl/lines.h"
#include "../sycl/products.h"
#include "../sycl/routines.h"
#include "../sycl/run.h"
#include "adam.h"
#include "attention.h"
#include "binned_sums.h"
#include "fingerprint.h"
#include "lines.h"
#include "products.h"
#include "routines.h"

// Every XPU torch exports this, but its header cannot be included beside the stable ABI's.
extern "C" AOTI_TORCH_EXPORT AOTITorchError aoti_torch_get_current_xpu_stream(int32_t device_index,
                                                                              void** queue);

namespace exact {
namespace {

// A sycl::queue. It knows its device, so that need not be the current one.
void* current_queue(Device device) {
  void* queue;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_xpu_stream(device.index, &queue));
  return queue;
}

void run_plan(const Plan& plan, Device device, bool) { xpu::run(plan, current_queue(device)); }

void run_lines(const LinePlan& plan, Device device) { xpu::run_lines(plan, current_queue(device)); }

void run_products(const ProductPlan& plan, Device device) {
  xpu::run_products(plan, current_queue(device));
}

void run_fast_products(const FastPlan& plan, Device device) {
  xpu::run_fast_products(plan, current_queue(device));
}

void run_attention(const AttentionPlan& plan, Device device) {
  xpu::run_attention(plan, current_queue(device));
}

void run_fingerprint(const FingerprintPlan& plan, Device device) {
  xpu::run_fingerprint(plan, current_queue(device));
}

void run_binned_sums(const BinnedPlan& plan, Device device) {
  xpu::run_binned_sums(plan, current_queue(device));
}

void run_routine(const routines::Call& call, Device device) {
  xpu::run_routine(call, current_queue(device));
}

void run_adam(const std::vector<AdamUpdate>& updates, Device device, bool check_only) {
  xpu::run_adam(updates, current_queue(device), check_only);
}

}  // namespace

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, XPU, library) {
  implement_operators<run_plan>(library);
  implement_lines<run_lines, run_plan>(library);
  implement_products<run_products, run_fast_products, run_plan>(library);
  implement_attention<run_attention, run_plan>(library);
  implement_adam<run_adam>(library);
  implement_fingerprint<run_fingerprint>(library);
  implement_binned_sums<run_binned_sums>(library);
  implement_routines<run_routine, run_products, run_fast_products>(library);
}

}  // namespace exact
