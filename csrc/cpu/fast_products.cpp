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

enum Choice { kAutomatic, kIntegers, kVnni, kBfloat16, kChoices };
constexpr const char* kNames[] = {"automatic", "int16", "vnni", "bfloat16"};
std::atomic<Choice> forced_choice = kAutomatic;

#if EXACT_HAS_WIDER_SETS
bool has(Choice choice) {
  return choice < kVnni ||
         (instruction_set() == 0 && (choice == kVnni ? __builtin_cpu_supports("avx512vnni")
                                                     : __builtin_cpu_supports("avx512bf16")));
}

bool has_sound_bfloat16() {
  return passes_probe("bfloat16 dot product", 0, [](FastProbe& probe) {
    const FastPlan plan = FastProbe::plan_at(reinterpret_cast<char*>(&probe.memory));
    avx512::run_tiles<avx512::Bfloat16Pairs>(plan, nullptr, 1);
  });
}

Choice chosen() {
  Choice choice = forced_choice;
  // Intel's bfloat16 dot product is slower than its integer ones.
  if (choice == kAutomatic) choice = __builtin_cpu_is("intel") ? kVnni : kBfloat16;
  if (choice == kBfloat16 && !(has(choice) && has_sound_bfloat16())) choice = kVnni;
  return has(choice) ? choice : kIntegers;
}
#else
bool has(Choice choice) { return choice < kVnni; }
#endif

}  // namespace

void run_fast_products(const FastPlan& plan, ParallelFor parallel_for, int threads) {
#if EXACT_HAS_WIDER_SETS
  if (const Choice choice = chosen(); choice != kIntegers) {
    return (choice == kVnni
                ? avx512::run_tiles<avx512::VnniPairs>
                : avx512::run_tiles<avx512::Bfloat16Pairs>)(plan, parallel_for, threads);
  }
#endif
  static constexpr decltype(&run_fast_products) kForEachIsa[] = {EXACT_EACH_ISA(run_tiles<>)};
  kForEachIsa[instruction_set()](plan, parallel_for, threads);
}

void use_fast_kernel(const std::string& name) {
  const int choice = std::find(kNames, kNames + kChoices, name) - kNames;
  if (choice == kChoices) throw std::runtime_error("exact_ops: there is no fast kernel " + name);
  if (!has(Choice(choice)))
    throw std::runtime_error("exact_ops: this CPU lacks the fast kernel " + name);
  forced_choice = Choice(choice);
}

}  // namespace exact::cpu
