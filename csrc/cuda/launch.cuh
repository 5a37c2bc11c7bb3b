// Launches the shared GPU kernel through CUDA.
#pragma once

#include <stdexcept>
#include <string>

#include "../gpu/schedule.h"
#include "../gpu/thread.h"
#include "run.h"

namespace exact::cuda {

inline void check_launch() {
  const cudaError_t error = cudaGetLastError();
  if (error == cudaSuccess) return;
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(error);
  if (error == cudaErrorNoKernelImageForDevice) {
    message += "; reinstall exact-ops with this GPU's architecture in TORCH_CUDA_ARCH_LIST";
  }
  throw std::runtime_error(message);
}

template <class Op, class Packing>
__global__ __launch_bounds__(gpu::kThreads) void elementwise(
    const __grid_constant__ gpu::Job<Op::kArity> job) {
  gpu::Thread<Op, Packing>::run(job, blockIdx.x, threadIdx.x);
}

struct Launch {
  cudaStream_t stream;

  template <class Op, class Packing>
  void operator()(Op, Packing, const gpu::Job<Op::kArity>& job) const {
    elementwise<Op, Packing><<<Packing::blocks(job.slots), gpu::kThreads, 0, stream>>>(job);
    check_launch();
  }
};

template <class R>
void run_with_result(const Plan& plan, void* stream) {
  visit_op<R>(plan.op, [&](auto op) {
    gpu::schedule<decltype(op)>(plan, Launch{static_cast<cudaStream_t>(stream)});
  });
}

}  // namespace exact::cuda
