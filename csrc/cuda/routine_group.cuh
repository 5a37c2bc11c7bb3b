// Defines the function that runs a group of routines. Include the group's header first.
#include "../gpu/routine_teams.h"
#include "block.cuh"
#include "routines.h"

namespace exact::cuda {

void EXACT_RUN_GROUP(const routines::Call& call, DeviceStream stream) {
  gpu::RoutineBackend<LaunchBlocks> backend{{stream}};
  EXACT_ROUTINES(EXACT_RUN_ROUTINE)
}

}  // namespace exact::cuda
