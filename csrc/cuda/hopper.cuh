// What the kernels for sm_90a have in common. Addresses are those of shared memory.
#pragma once

#include <cstdint>

namespace exact::cuda {

// The swizzle's period, which operands in shared memory are aligned to.
inline constexpr uint32_t kSwizzleBytes = 1024;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ uint32_t aligned_shared_memory() {
  extern __shared__ uint4 memory[];
  return (uint32_t(__cvta_generic_to_shared(memory)) + kSwizzleBytes - 1) & -kSwizzleBytes;
}

__device__ __forceinline__ void make_barrier(uint32_t barrier, uint32_t arrivals) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(barrier),
      "r"(arrivals)
      : "memory");
}

__device__ __forceinline__ void wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

__device__ __forceinline__ void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void arrive_in_block(uint32_t barrier, uint32_t rank) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
      "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void expect_bytes(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void copy_in(uint32_t to, const void* from, uint32_t bytes,
                                        uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// The tile of a TensorMap that starts at this term, line and matrix.
__device__ __forceinline__ void copy_tile(uint32_t to, const void* map, int term, int line,
                                          int matrix, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(map), "r"(term), "r"(line), "r"(matrix), "r"(barrier)
      : "memory");
}

// Into both blocks of a cluster.
__device__ __forceinline__ void copy_into_both(uint32_t to, const void* from, uint32_t bytes,
                                               uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(uint16_t(3))
      : "memory");
}

// Of lines of 128 bytes, swizzled in groups of 8.
__device__ __forceinline__ uint64_t descriptor(uint32_t address) {
  return (address & 0x3ffff) >> 4 | 1 << 16 | uint64_t(kSwizzleBytes >> 4) << 32 |
         uint64_t(1) << 62;
}

// A ring of `Stages` buffers, with two barriers for each, and one thread's place in it.
template <uint32_t Stages, uint32_t StageBytes>
struct Ring {
  static constexpr uint32_t kBytes = Stages * StageBytes, kBarrierBytes = Stages * 16;

  uint32_t buffers, barriers, index = 0, lap = 0;

  __device__ uint32_t stage() const { return buffers + index * StageBytes; }
  __device__ uint32_t filled() const { return barriers + index * 16; }
  __device__ uint32_t emptied() const { return filled() + 8; }
  __device__ void wait_until_filled() const { wait(filled(), lap); }
  __device__ void wait_until_emptied() const { wait(emptied(), lap ^ 1); }
  __device__ void advance() {
    if (++index == Stages) index = 0, lap ^= 1;
  }

  __device__ void make_barriers(uint32_t fillers, uint32_t emptiers) const {
    if (threadIdx.x >= Stages) return;
    make_barrier(barriers + threadIdx.x * 16, fillers);
    make_barrier(barriers + threadIdx.x * 16 + 8, emptiers);
  }
};

#elif defined(__CUDA_ARCH__)
#error "compile this file for sm_90a alone"
#endif

}  // namespace exact::cuda
