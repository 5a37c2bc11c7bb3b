#include "adam.h"

#include "../gpu/adam_schedule.h"
#include "checked_queue.h"

namespace exact::xpu {

// Arc takes twice as much, but holds a kernel's arguments in each thread's registers.
constexpr int kArgumentBytes = 1024;

template <class T, bool Amsgrad>
using DenseAdam = gpu::DenseAdam<T, Amsgrad, kArgumentBytes>;

template <class Kernel>
EXACT_INLINE void run_thread(Kernel, const typename Kernel::Job& job, uint32_t block,
                             uint32_t thread) {
  Kernel::run(job, block, thread);
}

// The kernel's own search has a variable index, which would send the job to scratch memory. It
// folds away in a job that holds only this block's parameter.
template <class T, bool Amsgrad>
EXACT_INLINE void run_thread(DenseAdam<T, Amsgrad>, const typename DenseAdam<T, Amsgrad>::Job& job,
                             uint32_t block, uint32_t thread) {
  typename DenseAdam<T, Amsgrad>::Job own;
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

template <class Kernel>
struct AdamStep {
  typename Kernel::Job job;

  [[sycl::reqd_work_group_size(gpu::kThreads)]] void operator()(sycl::nd_item<1> item) const {
    run_thread(Kernel{}, job, item.get_group(0), item.get_local_id(0));
  }
};

struct LaunchAdam {
  sycl::queue& queue;

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks) const {
    queue.parallel_for(sycl::nd_range<1>(size_t(blocks) * gpu::kThreads, gpu::kThreads),
                       AdamStep<Kernel>{job});
  }
};

void run_adam(const std::vector<AdamUpdate>& updates, void* handle, bool check_only) {
  const bool float64 = std::any_of(updates.begin(), updates.end(), [](const AdamUpdate& update) {
    return update.dtype == DType::float64;
  });
  with_checked_queue(handle, float64, [&](sycl::queue& queue) {
    if (check_only) return;
    gpu::schedule_adam<Half, kArgumentBytes>(updates, LaunchAdam{queue});
    gpu::schedule_adam<BFloat16, kArgumentBytes>(updates, LaunchAdam{queue});
    gpu::schedule_adam<float, kArgumentBytes>(updates, LaunchAdam{queue});
    gpu::schedule_adam<double, kArgumentBytes>(updates, LaunchAdam{queue});
  });
}

}  // namespace exact::xpu
