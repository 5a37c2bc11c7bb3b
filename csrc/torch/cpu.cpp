// Binds the CPU back end to torch.
#include "../cpu/adam.h"
#include "../cpu/attention.h"
#include "../cpu/binned_sums.h"
#include "../cpu/fast_products.h"
#include "../cpu/fingerprint.h"
#include "../cpu/isa.h"
#include "../cpu/lines.h"
#include "../cpu/products.h"
#include "../cpu/routines.h"
#include "../cpu/run.h"
#include "../math/float_mode.h"
#include "adam.h"
#include "attention.h"
#include "binned_sums.h"
#include "fingerprint.h"
#include "lines.h"
#include "products.h"
#include "routines.h"

namespace exact {
namespace {

void on_torch_threads(int64_t count, int64_t grain, cpu::Task task, void* context) {
  TORCH_ERROR_CODE_CHECK(torch_parallel_for(0, count, grain, task, context));
}

int count_of_threads() {
  uint32_t threads;
  TORCH_ERROR_CODE_CHECK(torch_get_num_threads(&threads));
  return threads;
}

// Returns the instruction set in use. With a name, changes to that one first, as the tests do.
std::string cpu_isa(std::optional<std::string> name) {
  if (name) cpu::use_instruction_set(*name);
  return cpu::name_of_instruction_set(cpu::instruction_set());
}

// A thread of torch's pool inherits its creator's mode, and torch.set_flush_denormal(False) does
// not reach it.
void reset_float_mode_of_threads() {
  on_torch_threads(
      count_of_threads(), 1, [](int64_t, int64_t, void*) { DefaultFloatMode::keep(); }, nullptr);
}

void run_plan(const Plan& plan, Device, bool out_is_new) {
  cpu::run(plan, out_is_new, on_torch_threads);
}

void run_lines(const LinePlan& plan, Device) { cpu::run_lines(plan, on_torch_threads); }

void run_products(const ProductPlan& plan, Device) {
  cpu::run_products(plan, on_torch_threads, count_of_threads());
}

void run_fast_products(const FastPlan& plan, Device) {
  cpu::run_fast_products(plan, on_torch_threads, count_of_threads());
}

void use_fast_kernel(std::string name) { cpu::use_fast_kernel(name); }

void run_attention(const AttentionPlan& plan, Device) {
  cpu::run_attention(plan, on_torch_threads, count_of_threads());
}

void run_fingerprint(const FingerprintPlan& plan, Device) {
  cpu::run_fingerprint(plan, on_torch_threads);
}

void run_binned_sums(const BinnedPlan& plan, Device) {
  cpu::run_binned_sums(plan, on_torch_threads);
}

void run_routine(const routines::Call& call, Device) { cpu::run_routine(call, on_torch_threads); }

void run_adam(const std::vector<AdamUpdate>& updates, Device, bool check_only) {
  if (!check_only) cpu::run_adam(updates, on_torch_threads);
}

}  // namespace

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CPU, library) {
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
  library.def("_cpu_isa(str? name) -> str");
  library.def("_cpu_fast_kernel(str name) -> ()");
  library.def("_reset_float_mode_of_threads() -> ()");
}

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CompositeExplicitAutograd, library) {
  library.impl("_cpu_isa", TORCH_BOX(&cpu_isa));
  library.impl("_cpu_fast_kernel", TORCH_BOX(&use_fast_kernel));
  library.impl("_reset_float_mode_of_threads", TORCH_BOX(&reset_float_mode_of_threads));
}

}  // namespace exact
