// The CPU back end.
#pragma once

#include "../layout/plan.h"

namespace exact::cpu {

// Calls task(begin, end, context) on ranges that make up [0, count), each `grain` or longer.
using Task = void (*)(int64_t begin, int64_t end, void* context);
using ParallelFor = void (*)(int64_t count, int64_t grain, Task task, void* context);

// `out_is_new`: the output has just been allocated. Throws if an integer is divided by zero.
void run(const Plan& plan, bool out_is_new, ParallelFor parallel_for);

}  // namespace exact::cpu
