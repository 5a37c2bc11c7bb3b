// Lets the SYCL kernels serve CPU tensors, on the OpenCL CPU device, which reads host memory.
#include <algorithm>
#include <optional>
#include <sycl/sycl.hpp>

#include "../../../csrc/sycl/adam.h"
#include "../../../csrc/sycl/attention.h"
#include "../../../csrc/sycl/binned_sums.h"
#include "../../../csrc/sycl/fast_products.h"
#include "../../../csrc/sycl/fingerprint.h"
#include "../../../csrc/sycl/lines.h"
#include "../../../csrc/sycl/products.h"
#include "../../../csrc/sycl/routines.h"
#include "../../../csrc/sycl/run.h"
#include "../../../csrc/torch/adam.h"
#include "../../../csrc/torch/attention.h"
#include "../../../csrc/torch/binned_sums.h"
#include "../../../csrc/torch/fingerprint.h"
#include "../../../csrc/torch/lines.h"
#include "../../../csrc/torch/products.h"
#include "../../../csrc/torch/routines.h"

namespace exact {
namespace {

using torch::stable::detail::StableLibrary;

sycl::queue& cpu_queue() {
  static auto& queue = *new sycl::queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
  return queue;
}

void run_plan(const Plan& cpu_plan, Device, bool) {
  // An input that is one value goes by value, as a number does on a GPU. The rest is device memory.
  Plan plan = cpu_plan;
  for (int k = 0; k <= plan.arity; ++k) {
    const int64_t* strides = plan.operands[k].strides;
    plan.operands[k].on_host =
        k > 0 && std::count(strides, strides + plan.shape.rank, 0) == plan.shape.rank;
  }
  xpu::run(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_lines(const LinePlan& plan, Device) {
  xpu::run_lines(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_products(const ProductPlan& plan, Device) {
  xpu::run_products(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_fast_products(const FastPlan& plan, Device) {
  xpu::run_fast_products(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_attention(const AttentionPlan& plan, Device) {
  xpu::run_attention(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_fingerprint(const FingerprintPlan& plan, Device) {
  xpu::run_fingerprint(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_binned_sums(const BinnedPlan& plan, Device) {
  xpu::run_binned_sums(plan, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_routine(const routines::Call& given, Device) {
  // A GPU's allocator reuses memory in the order of the queue, while the host's would at once.
  routines::Call call = given;
  call.scratch = [&](int64_t bytes) {
    const std::shared_ptr<char> memory = given.scratch(bytes);
    return std::shared_ptr<char>(memory.get(), [memory](char*) { cpu_queue().wait(); });
  };
  xpu::run_routine(call, &cpu_queue());
  cpu_queue().wait_and_throw();
}

void run_adam(const std::vector<AdamUpdate>& updates, Device, bool check_only) {
  xpu::run_adam(updates, &cpu_queue(), check_only);
  cpu_queue().wait_and_throw();
}

// The newest registration wins, and the CPU back end's comes back when that one is dropped.
void serve_cpu_tensors(bool on) {
  static std::optional<StableLibrary> library;
  library.reset();
  if (!on) return;
  cpu_queue();  // throws if there is no such device
  library.emplace(StableLibrary::Kind::IMPL, "exact", "CPU", __FILE__, __LINE__);
  implement_operators<run_plan>(*library);
  implement_lines<run_lines, run_plan>(*library);
  implement_products<run_products, run_fast_products, run_plan>(*library);
  implement_attention<run_attention, run_plan>(*library);
  implement_adam<run_adam>(*library);
  implement_fingerprint<run_fingerprint>(*library);
  implement_binned_sums<run_binned_sums>(*library);
  implement_routines<run_routine, run_products, run_fast_products>(*library);
}

}  // namespace

STABLE_TORCH_LIBRARY(exact_sycl_test, library) { library.def("serve_cpu_tensors(bool on) -> ()"); }

STABLE_TORCH_LIBRARY_IMPL(exact_sycl_test, CompositeExplicitAutograd, library) {
  library.impl("serve_cpu_tensors", TORCH_BOX(&serve_cpu_tensors));
}

}  // namespace exact
