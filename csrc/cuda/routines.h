// Routines on the CUDA back end.
#pragma once

#include "../routines/call.h"
#include "driver.h"

namespace exact::cuda {

template <routines::Group Which>
void run_routine(const routines::Call& call, DeviceStream stream);

inline void run_routine(const routines::Call& call, DeviceStream stream) {
  routines::visit_group(call.group, [&](auto group) { run_routine<group()>(call, stream); });
}

}  // namespace exact::cuda
