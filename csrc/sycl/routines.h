// Routines on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../routines/call.h"

namespace exact::xpu {

void run_function_routine(const routines::Call& call, void* queue);
void run_array_routine(const routines::Call& call, void* queue);

}  // namespace exact::xpu
