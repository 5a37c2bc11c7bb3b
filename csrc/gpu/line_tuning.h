// Tuning constants of the sums and the row-wise ops, from an H100.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace exact::gpu {

inline constexpr int kBlockBits = 8;

// A sum of columns reads this much of each row with one load.
inline constexpr int kColumnPackBytes = 8;

// Up to this many rows for one index are added by a single thread.
inline constexpr int kShortRun = 64;

inline int64_t tuned(const char* name, int64_t value) {
  const char* text = getenv(name);
  return text ? atol(text) : value;
}

}  // namespace exact::gpu
