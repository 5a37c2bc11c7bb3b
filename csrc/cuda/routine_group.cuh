// Defines the function that runs a group of routines. Include the group's header first.
#include "../gpu/routine_teams.h"
#include "block.cuh"
#include "routines.h"

namespace exact::cuda {

template <routines::Group Which>
void run_routine(const routines::Call& call, DeviceStream stream) {
  gpu::RoutineBackend<LaunchBlocks> backend{{stream}};
  EXACT_ROUTINES(EXACT_RUN_ROUTINE)
}

template void run_routine<EXACT_GROUP>(const routines::Call&, DeviceStream);

}  // namespace exact::cuda
