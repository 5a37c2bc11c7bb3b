#include "fast_products.h"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <vector>

#include "../layout/fast_probe.h"

#define EXACT_LOOPS "fast/tiles.inc"
#include "each_isa.h"

namespace exact::cpu {
namespace {

enum Choice { kAutomatic, kIntegers, kBfloat16, kChoices };
constexpr const char* kNames[] = {"automatic", "int16", "bfloat16"};
std::atomic<Choice> forced_choice = kAutomatic;

#if EXACT_HAS_WIDER_SETS
bool has_bfloat16() { return instruction_set() == 0 && __builtin_cpu_supports("avx512bf16"); }

bool takes_bfloat16() {
  if (forced_choice == kIntegers || !has_bfloat16()) return false;
  return passes_probe("bfloat16 dot product", 0, [](FastProbe& probe) {
    const FastPlan plan = FastProbe::plan_at(reinterpret_cast<char*>(&probe.memory));
    avx512::run_tiles<avx512::Bfloat16Pairs>(plan, nullptr, 1);
  });
}
#else
bool has_bfloat16() { return false; }
#endif

}  // namespace

void run_fast_products(const FastPlan& plan, ParallelFor parallel_for, int threads) {
#if EXACT_HAS_WIDER_SETS
  if (takes_bfloat16()) return avx512::run_tiles<avx512::Bfloat16Pairs>(plan, parallel_for, threads);
#endif
  static constexpr decltype(&run_fast_products) kForEachIsa[] = {EXACT_EACH_ISA(run_tiles<>)};
  kForEachIsa[instruction_set()](plan, parallel_for, threads);
}

void use_fast_kernel(const std::string& name) {
  const int choice = std::find(kNames, kNames + kChoices, name) - kNames;
  if (choice == kChoices) throw std::runtime_error("exact_ops: there is no fast kernel " + name);
  if (choice == kBfloat16 && !has_bfloat16())
    throw std::runtime_error("exact_ops: this CPU lacks the fast kernel " + name);
  forced_choice = Choice(choice);
}

}  // namespace exact::cpu
