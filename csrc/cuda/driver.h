// Launches that go straight to the CUDA driver. Up to millions of elements, a call is as quick as
// its launch; through the runtime and a device guard, that takes a microsecond longer.
#pragma once

#include <cstdint>

namespace exact::cuda {

// Its device must be the current one.
struct DeviceStream {
  int device;
  void* handle;
};

// Whether the device's context is this thread's current one. A new thread has none.
bool is_current(int device);
void make_current(int device);
int current_device();

struct Card {
  int architecture, compiled_for;  // such as 90; the kernels may be for an older one
  int processors;
  double gigahertz, bytes_in_nanosecond;
  int float64_ratio;      // the rate of float32 over that of float64
  int most_shared_bytes;  // of a block
};

// The device must be the current one.
const Card& card_of(int device);

// The driver's handle for a __global__ function, which serves every device.
void* find_kernel(const void* function);

struct Grid {
  uint32_t blocks, threads, shared_bytes;
};

// Enqueues a kernel whose one argument is at `job`. It must begin with wait_for_earlier_kernels.
void launch(void* kernel, const void* job, Grid grid, DeviceStream stream);

#ifdef __CUDACC__
// From sm_90 on, a kernel's blocks are set up while the one before it in the stream still runs.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
#endif

}  // namespace exact::cuda
