// Routines on the SYCL back end. `queue` is a sycl::queue.
#pragma once

#include "../routines/call.h"

namespace exact::xpu {

template <routines::Group Which>
void run_routine(const routines::Call& call, void* queue);

inline void run_routine(const routines::Call& call, void* queue) {
  routines::visit_group(call.group, [&](auto group) { run_routine<group()>(call, queue); });
}

}  // namespace exact::xpu
