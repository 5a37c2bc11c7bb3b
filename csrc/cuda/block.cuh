// Launches kernels whose threads cooperate. gpu/team.h describes the interface of `Block`.
#pragma once

#undef NDEBUG
#include <cassert>

#include "../gpu/line_tuning.h"
#include "../gpu/team.h"
#include "lines.h"

namespace exact::cuda {

struct Block {
  static constexpr uint32_t kWarpBits = 5, kAllLanes = ~0u;

  __device__ uint32_t index() const { return blockIdx.x; }
  __device__ uint32_t thread() const { return threadIdx.x; }
  __device__ uint32_t threads() const { return blockDim.x; }

  template <int Length>
  __device__ __forceinline__ void exchange(uint32_t (&words)[Length], uint32_t bit) const {
    if (bit >= kWarpBits) return gpu::exchange_through_memory(*this, words, 1u << bit);
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, 1u << bit);
  }

  __device__ void sync() const { __syncthreads(); }
  __device__ void sync_quad() const { __syncwarp(); }
  __device__ uint32_t of_neighbour(uint32_t word, uint32_t bit) const {
    return __shfl_xor_sync(kAllLanes, word, 1u << bit);
  }
  __device__ bool any(bool flag, uint32_t bits) const {
    return bits > kWarpBits ? __syncthreads_or(flag) : __any_sync(kAllLanes, flag);
  }

  __device__ uint64_t atomic_add(uint64_t* counter, uint64_t value) const {
    return atomicAdd(reinterpret_cast<unsigned long long*>(counter), value);
  }

  __device__ void fail() const { assert(!"exact_ops.index_add: an index is out of range"); }
  __device__ void fail_on_pages() const {
    assert(!"exact_ops.paged_attention: a page or a length is out of range");
  }

  __device__ uint32_t* shared() const {
    extern __shared__ uint4 memory[];
    return reinterpret_cast<uint32_t*>(memory);
  }

  // As shared(), but kept in a register. ptxas reads a slow special register for each use of
  // shared().
  __device__ uint32_t* shared_in_register() const {
    const uint32_t address =
        __shfl_sync(kAllLanes, uint32_t(__cvta_generic_to_shared(shared())), 0);
    return static_cast<uint32_t*>(__cvta_shared_to_generic(address));
  }
};

template <class Kernel>
__global__ __launch_bounds__(Kernel::kMostThreads,
                             Kernel::kLeastBlocks) void run_block(const __grid_constant__
                                                                  typename Kernel::Job job) {
  wait_for_earlier_kernels();
  Kernel::run(job, Block{});
}

struct LaunchBlocks {
  static constexpr bool has_float64 = true;
  static constexpr int kMostBlockBits = gpu::kLargestBlockBits;

  DeviceStream stream;

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks, uint32_t threads,
                  uint32_t shared_bytes) const {
    run<Kernel>(job, blocks, threads, shared_bytes);
  }

  template <class Kernel>
  void run(const typename Kernel::Job& job, uint32_t blocks, uint32_t threads,
           uint32_t shared_bytes) const {
    static void* const kernel = find_kernel(reinterpret_cast<const void*>(run_block<Kernel>));
    launch(kernel, &job, {blocks, threads, shared_bytes}, stream);
  }
};

}  // namespace exact::cuda
