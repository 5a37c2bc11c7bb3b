// Routines on the CUDA back end.
#pragma once

#include "../routines/call.h"
#include "driver.h"

namespace exact::cuda {

void run_function_routine(const routines::Call& call, DeviceStream stream);
void run_array_routine(const routines::Call& call, DeviceStream stream);

}  // namespace exact::cuda
