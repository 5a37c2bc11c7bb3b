#pragma once

#include "../routines/call.h"
#include "threads.h"

namespace exact::cpu {

template <routines::Group Which>
void run_routine(const routines::Call& call, ParallelFor parallel_for);

inline void run_routine(const routines::Call& call, ParallelFor parallel_for) {
  routines::visit_group(call.group, [&](auto group) { run_routine<group()>(call, parallel_for); });
}

}  // namespace exact::cpu
