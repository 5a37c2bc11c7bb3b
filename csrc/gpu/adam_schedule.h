// The host side of the Adam kernels: turns updates into launches.
#pragma once

#include "adam_thread.h"
#include "schedule.h"

namespace exact::gpu {

// Keeps the indices of a launch's threads and elements below 2^31. That is gigabytes of work.
inline constexpr uint32_t kMaxAdamBlocks = 1 << 19;

// Gathers dense updates, and launches each time that a job is full.
template <class T, bool Amsgrad, int JobBytes, class Launch>
class DenseAdamBatch {
  using Kernel = DenseAdam<T, Amsgrad, JobBytes>;

 public:
  explicit DenseAdamBatch(Launch launch) : launch_(launch) {}

  void add(const AdamUpdate& update) {
    for (int64_t done = 0; done < update.count;) {
      const int64_t room = int64_t(kMaxAdamBlocks - blocks_) * Kernel::kBlockElements;
      auto& parameter = job_.parameters[job_.size];
      parameter.count = std::min(update.count - done, room);
      parameter.scalars = update.scalars_for<T>();
      parameter.aligned = true;
      for (int k = 0; k < Kernel::kOperands; ++k) {
        parameter.data[k] = reinterpret_cast<T*>(update.data[k]) + done;
        parameter.aligned &= uintptr_t(parameter.data[k]) % kPackBytes == 0;
      }
      job_.first_blocks[job_.size++] = blocks_;
      blocks_ += (parameter.count - 1) / Kernel::kBlockElements + 1;
      done += parameter.count;
      if (job_.size == Kernel::kCapacity || blocks_ == kMaxAdamBlocks) flush();
    }
  }

  void flush() {
    if (job_.size != 0) launch_(Kernel{}, job_, blocks_);
    job_.size = blocks_ = 0;
  }

 private:
  Launch launch_;
  typename Kernel::Job job_{};
  uint32_t blocks_ = 0;
};

template <class T, bool Amsgrad, class Launch>
void schedule_strided_adam(const Plan& plan, const AdamScalars<Compute<T>>& scalars,
                           Launch launch) {
  if (const int d = dimension_to_split(plan); d >= 0) {
    const int64_t size = plan.shape.sizes[d];
    schedule_strided_adam<T, Amsgrad>(slice(plan, d, 0, size / 2), scalars, launch);
    schedule_strided_adam<T, Amsgrad>(slice(plan, d, size / 2, size), scalars, launch);
    return;
  }
  using Kernel = StridedAdam<T, Amsgrad>;
  typename Kernel::Job job{};
  job.scalars = scalars;
  job.count = plan.shape.count();
  job.rank = plan.shape.rank;
  for (int d = 0; d < job.rank; ++d) job.sizes[d] = Divider::by(plan.shape.sizes[d]);
  for (int k = 0; k < Kernel::kOperands; ++k) {
    job.data[k] = reinterpret_cast<T*>(plan.operands[k].data);
    for (int d = 0; d < job.rank; ++d) job.strides[d][k] = plan.operands[k].strides[d];
  }
  launch(Kernel{}, job, (job.count - 1) / kThreads + 1);
}

template <class T, bool Amsgrad, int JobBytes, class Launch>
void schedule_adam_kind(const std::vector<AdamUpdate>& updates, Launch launch) {
  DenseAdamBatch<T, Amsgrad, JobBytes, Launch> batch(launch);
  for (const AdamUpdate& update : updates) {
    if (update.dtype != kDTypeOf<T> || update.amsgrad != Amsgrad) continue;
    if (update.strided) {
      schedule_strided_adam<T, Amsgrad>(*update.strided, update.scalars_for<T>(), launch);
    } else {
      batch.add(update);
    }
  }
  batch.flush();
}

// Calls launch(Kernel{}, job, blocks) for each launch that the updates take. JobBytes is the most
// that the device takes as a kernel's arguments.
template <int JobBytes, class Launch>
void schedule_adam(const std::vector<AdamUpdate>& updates, Launch launch) {
  const auto schedule_types = [&](auto... types) {
    (schedule_adam_kind<decltype(types), false, JobBytes>(updates, launch), ...);
    (schedule_adam_kind<decltype(types), true, JobBytes>(updates, launch), ...);
  };
  schedule_types(Half{}, BFloat16{}, float{}, double{});
}

}  // namespace exact::gpu
