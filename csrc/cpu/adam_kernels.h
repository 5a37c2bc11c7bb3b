// The interface to Adam's inner loop, which is compiled for each instruction set.
#pragma once

#include "../layout/adam_update.h"
#include "tuning.h"

namespace exact::cpu {

// Steps `count` adjacent elements of each operand, which start at `data`.
using AdamKernel = void(const AdamUpdate& update, char* const* data, int64_t count);

namespace baseline {
AdamKernel run_adam;
}
namespace avx2 {
AdamKernel run_adam;
}
namespace avx512 {
AdamKernel run_adam;
}

}  // namespace exact::cpu
