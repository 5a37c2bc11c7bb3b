// The kernels that multiply for the fast product. Each is compiled in a file of its own.
#pragma once

#include "../../gpu/fast/job.h"
#include "../driver.h"

namespace exact::cuda {

using gpu::FastJob;

enum Choice { kAutomatic, kPortable, kMma, kFewRows, kWgmma, kRoundingWgmma, kChoices };

// These two also serve fast attention.
Choice forced_fast_kernel();
bool has_sound_unit(Choice choice, int device);

struct HopperTiles {
  static constexpr int kRows = 256, kColumns = 256, kBlocks = 2;
  // Rounds b itself if the job has its quanta and no panels. b must then have whole chunks.
  static void multiply(const FastJob& job, const FastPlan& plan, DeviceStream stream);
};

struct MmaTiles {
  static constexpr int kRows = 128, kColumns = 128;
  static void multiply(const FastJob& job, DeviceStream stream);
};

struct FewRows {
  static constexpr int kColumns = 16, kMostRows = 32;
  // What a block needs for tiles of this many rows.
  static int64_t shared_bytes(int64_t rows, int64_t terms);
  static void multiply(const FastJob& job, int rows, DeviceStream stream);
};

}  // namespace exact::cuda
