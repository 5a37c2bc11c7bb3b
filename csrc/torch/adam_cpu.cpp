// Defines the Adam operator, and binds its CPU kernel to torch.
#include "../cpu/adam.h"
#include "adam.h"

namespace exact {
namespace {

void run_on_cpu(const std::vector<AdamUpdate>& updates, Device) {
  cpu::run_adam(updates, [](int64_t count, int64_t grain, cpu::Task task, void* context) {
    TORCH_ERROR_CODE_CHECK(torch_parallel_for(0, count, grain, task, context));
  });
}

}  // namespace

// One step of parameters on one device. The lists up to `groups` have an entry for each parameter,
// except that `max_exp_avg_sqs` leaves out those without amsgrad. `groups` indexes the lists of
// options. `steps` are on the CPU, and are counted up. `check_only` stops before the first write,
// so that a step over several devices can be refused as a whole.
EXACT_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, library) {
  library.def(
      "_adam_step(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] exp_avgs, "
      "Tensor(c!)[] exp_avg_sqs, Tensor(d!)[] max_exp_avg_sqs, Tensor(e!)[] steps, int[] groups, "
      "float[] lr, float[] beta1, float[] beta2, float[] eps, float[] weight_decay, "
      "bool[] decoupled_weight_decay, bool[] amsgrad, bool[] maximize, bool check_only) -> ()");
}

EXACT_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CPU, library) { implement_adam<run_on_cpu>(library); }

}  // namespace exact
