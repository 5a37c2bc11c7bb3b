// Defines the function that runs a group of routines. Include the group's header first.
#include "../gpu/routine_teams.h"
#include "block.h"
#include "routines.h"

namespace exact::xpu {

template <routines::Group Which>
void run_routine(const routines::Call& call, void* handle) {
  with_checked_queue(handle, /*needs_float64=*/true, [&](sycl::queue& queue) {
    gpu::RoutineBackend<LaunchBlocks> backend{{queue}};
    EXACT_ROUTINES(EXACT_RUN_ROUTINE)
  });
}

template void run_routine<EXACT_GROUP>(const routines::Call&, void*);

}  // namespace exact::xpu
