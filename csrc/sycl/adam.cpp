#include "adam.h"

#include "../gpu/adam_schedule.h"
#include "checked_queue.h"
#include "launch.h"

namespace exact::xpu {

// Arc allows twice as much, but holds a kernel's arguments in each thread's registers.
constexpr int kArgumentBytes = 1024;

template <class T, bool Amsgrad>
using DenseAdam = gpu::DenseAdam<T, Amsgrad, kArgumentBytes>;

// The kernel finds its parameter with a variable index, which would make Arc copy the job to
// scratch memory. With a job that holds only this block's parameter, the compiler removes that
// search.
template <class T, bool Amsgrad>
struct ThreadOf<DenseAdam<T, Amsgrad>> {
  using Job = typename DenseAdam<T, Amsgrad>::Job;

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    Job own;
    own.size = 1;
#pragma unroll
    for (uint32_t i = 0; i < DenseAdam<T, Amsgrad>::kCapacity; ++i) {
      if (i == 0 || (i < job.size && block >= job.first_blocks[i])) {
        own.first_blocks[0] = job.first_blocks[i];
        own.parameters[0] = job.parameters[i];
      }
    }
    DenseAdam<T, Amsgrad>::run(own, block, thread);
  }
};

void run_adam(const std::vector<AdamUpdate>& updates, void* handle, bool check_only) {
  const bool float64 = std::any_of(updates.begin(), updates.end(), [](const AdamUpdate& update) {
    return update.dtype == DType::float64;
  });
  with_checked_queue(handle, float64, [&](sycl::queue& queue) {
    if (!check_only) gpu::schedule_adam<kArgumentBytes>(updates, Launch{queue});
  });
}

}  // namespace exact::xpu
