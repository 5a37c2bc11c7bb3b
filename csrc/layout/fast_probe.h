// Vendors promise that their matrix units accumulate in "at least" float32, and no more. So each
// kind of unit must show that it gets these sums exactly before it is used.
#pragma once

#include <functional>
#include <string>

#include "fast_products.h"

namespace exact {

// Lines of one segment with the quantum 1, which the fast product therefore leaves as they are.
class FastProbe {
 public:
  static constexpr int kRows = 16, kColumns = 128;

  struct Memory {
    BFloat16 a[kRows][fast::kSegment], b[kColumns][fast::kSegment];
    int64_t sums[kRows][kColumns];
  } memory;

  FastProbe();
  // For a copy of `memory` at this address.
  static FastPlan plan_at(char* address);
  // Whether `memory.sums` are right.
  bool has_passed() const;
};

// Gives the user a warning. The binding to torch defines it.
void warn(const std::string& message);

// Runs the probe once for each unit and device. `run` fills in the probe's sums.
bool passes_probe(const char* unit, int64_t device, const std::function<void(FastProbe&)>& run);

}  // namespace exact
