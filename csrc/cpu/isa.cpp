#include "isa.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace exact::cpu {
namespace {

#if EXACT_HAS_WIDER_SETS
// Every CPU with AVX2 and FMA has F16C.
bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

const struct {
  const char* name;
  bool (*is_supported)();
} kWidestFirst[] = {
#if EXACT_HAS_WIDER_SETS
    {"avx512", has_avx512},
    {"avx2", has_avx2},
#endif
    {"baseline", [] { return true; }},
};

std::atomic<int> in_use{-1};

}  // namespace

void use_instruction_set(const std::string& name) {
  std::string choices;
  for (const auto& set : kWidestFirst) {
    if (!set.is_supported()) continue;
    if (name.empty() || name == set.name) {
      in_use = &set - kWidestFirst;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(set.name);
  }
  throw std::runtime_error("EXACT_OPS_CPU_ISA is '" + name +
                           "', but this CPU can run only: " + choices);
}

int instruction_set() {
  if (in_use < 0) {
    const char* requested = std::getenv("EXACT_OPS_CPU_ISA");
    use_instruction_set(requested ? requested : "");
  }
  return in_use;
}

const char* name_of_instruction_set(int isa) { return kWidestFirst[isa].name; }

}  // namespace exact::cpu
