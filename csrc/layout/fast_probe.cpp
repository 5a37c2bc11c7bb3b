#include "fast_probe.h"

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <random>

namespace exact {
namespace {

// Even lines have 120 terms near 360 and 8 small ones, so that their sums pass 2^23 and half are
// odd. Odd lines have one term of 4080 among ones.
void fill_line(BFloat16* terms, int line, std::minstd_rand& random) {
  const int sign = line & 2 ? -1 : 1, huge = line / 4 % 4 * 37;
  for (int k = 0; k < fast::kSegment; ++k) {
    const int draw = random() >> 8;
    const int dense = k % 16 == k / 16 ? draw % 64 - 32 : 352 + 2 * (draw % 8);
    const int lone = k == huge ? 4080 : draw % 8 == 0 ? -1 : 1;
    terms[k] = round_to_bfloat16(float(sign * (line & 1 ? lone : dense)));
  }
}

Matrix matrix_at(char* address, DType dtype, int64_t pitch) {
  return {address, dtype, size_of(dtype), pitch, 1};
}

}  // namespace

FastProbe::FastProbe() : memory{} {
  std::minstd_rand random;
  for (int row = 0; row < kRows; ++row) fill_line(memory.a[row], row, random);
  for (int column = 0; column < kColumns; ++column) fill_line(memory.b[column], column, random);
}

FastPlan FastProbe::plan_at(char* address) {
  FastPlan plan;
  plan.first = {matrix_at(address + offsetof(Memory, a), DType::bfloat16, fast::kSegment),
                matrix_at(address + offsetof(Memory, b), DType::bfloat16, fast::kSegment),
                {},
                matrix_at(address + offsetof(Memory, sums), DType::int64, kColumns),
                kRows,
                kColumns,
                fast::kSegment,
                {}};
  return plan;
}

bool FastProbe::has_passed() const {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kColumns; ++column) {
      int64_t p = 0;
      for (int k = 0; k < fast::kSegment; ++k)
        p += int64_t(widen(memory.a[row][k])) * int64_t(widen(memory.b[column][k]));
      if (memory.sums[row][column] != (p + 1 + (p >> 2 & 1)) >> 2) return false;
    }
  }
  return true;
}

bool passes_probe(const char* unit, int64_t device, const std::function<void(FastProbe&)>& run) {
  static std::mutex mutex;
  static std::map<std::pair<const char*, int64_t>, bool> verdicts;
  const std::lock_guard lock(mutex);
  if (const auto known = verdicts.find({unit, device}); known != verdicts.end())
    return known->second;
  const auto probe = std::make_unique<FastProbe>();
  run(*probe);
  const bool has_passed = verdicts[{unit, device}] = probe->has_passed();
  if (!has_passed) {
    warn(std::string("exact_ops: this device's ") + unit +
         " does not add exactly in float32, so the fast products take a slower kernel "
         "with the same bits");
  }
  return has_passed;
}

}  // namespace exact
