// Defines the function that runs a group of routines. Include the group's header first.
#include "../gpu/routine_teams.h"
#include "block.h"
#include "routines.h"

namespace exact::xpu {

void EXACT_RUN_GROUP(const routines::Call& call, void* handle) {
  with_checked_queue(handle, /*needs_float64=*/true, [&](sycl::queue& queue) {
    gpu::RoutineBackend<LaunchBlocks> backend{{queue}};
    EXACT_ROUTINES(EXACT_RUN_ROUTINE)
  });
}

}  // namespace exact::xpu
