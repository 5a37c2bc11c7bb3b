#pragma once

#include "../routines/call.h"
#include "threads.h"

namespace exact::cpu {

void run_function_routine(const routines::Call& call, ParallelFor parallel_for);
void run_array_routine(const routines::Call& call, ParallelFor parallel_for);

}  // namespace exact::cpu
