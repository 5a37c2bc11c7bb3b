#include "isa.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace exact::cpu {
namespace {

#ifdef __x86_64__
// Every CPU with AVX2 and FMA has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

const InstructionSet kWidestFirst[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, avx512::find_kernel, avx512::run_adam},
    {"avx2", has_avx2, avx2::find_kernel, avx2::run_adam},
#endif
    {"baseline", [] { return true; }, baseline::find_kernel, baseline::run_adam},
};

std::atomic<const InstructionSet*> in_use{nullptr};

}  // namespace

void use_instruction_set(const std::string& name) {
  std::string choices;
  for (const InstructionSet& set : kWidestFirst) {
    if (!set.is_supported()) continue;
    if (name.empty() || name == set.name) {
      in_use = &set;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::runtime_error("EXACT_OPS_CPU_ISA is '" + name +
                           "', but this CPU can run only: " + choices);
}

const InstructionSet& instruction_set() {
  if (in_use == nullptr) {
    const char* requested = std::getenv("EXACT_OPS_CPU_ISA");
    use_instruction_set(requested ? requested : "");
  }
  return *in_use;
}

}  // namespace exact::cpu
