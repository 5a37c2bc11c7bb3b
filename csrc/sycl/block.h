// Launches kernels whose work-items cooperate. gpu/team.h describes the interface of `Block`.
#pragma once

#undef NDEBUG
#include <cassert>
#include <sycl/sycl.hpp>

#include "../gpu/team.h"
#include "checked_queue.h"
#include "lines.h"

namespace exact::xpu {

// The driver chooses the sub-groups' size, so they are relied on only for four adjacent threads.
struct Block {
  static constexpr uint32_t kWarpBits = 0;

  sycl::nd_item<1> item;
  uint32_t* memory;

  uint32_t index() const { return item.get_group(0); }
  uint32_t thread() const { return item.get_local_id(0); }
  uint32_t threads() const { return item.get_local_range(0); }

  template <int Length>
  EXACT_INLINE void exchange(uint32_t (&words)[Length], uint32_t bit) const {
    gpu::exchange_through_memory(*this, words, 1u << bit);
  }

  void sync() const { sycl::group_barrier(item.get_group()); }
  void sync_quad() const { sycl::group_barrier(item.get_sub_group()); }
  uint32_t of_neighbour(uint32_t word, uint32_t bit) const {
    return sycl::permute_group_by_xor(item.get_sub_group(), word, 1u << bit);
  }
  bool any(bool flag, uint32_t) const { return sycl::any_of_group(item.get_group(), flag); }

  uint32_t* shared() const { return memory; }
  uint32_t* shared_in_register() const { return memory; }

  uint64_t atomic_add(uint64_t* counter, uint64_t value) const {
    using Atomic =
        sycl::atomic_ref<uint64_t, sycl::memory_order::relaxed, sycl::memory_scope::device,
                         sycl::access::address_space::global_space>;
    return Atomic(*counter).fetch_add(value);
  }

  void fail() const { assert(!"exact_ops.index_add: an index is out of range"); }
  void fail_on_pages() const {
    assert(!"exact_ops.paged_attention: a page or a length is out of range");
  }
};

template <class Kernel>
struct RunBlock {
  typename Kernel::Job job;
  sycl::local_accessor<gpu::Pack<uint32_t, 4>> shared;

  void operator()(sycl::nd_item<1> item) const { Kernel::run(job, Block{item, shared[0].words}); }
};

struct LaunchBlocks {
  static constexpr int kMostBlockBits = 8;

  sycl::queue& queue;
  bool has_float64 = queue.get_device().has(sycl::aspect::fp64);

  template <class Kernel>
  void operator()(Kernel, const typename Kernel::Job& job, uint32_t blocks, uint32_t threads,
                  uint32_t shared_bytes) const {
    queue.submit([&](sycl::handler& handler) {
      handler.parallel_for(sycl::nd_range<1>(size_t(blocks) * threads, threads),
                           RunBlock<Kernel>{job, {shared_bytes / gpu::kPackBytes, handler}});
    });
  }
};

// Calls schedule(launch). Only a plain sum, which gradients need, can do without float64.
template <class Schedule>
void run_blocks(const LinePlan& plan, void* handle, Schedule schedule) {
  const bool needs_float64 = plan.op != LineOp::sum || plan.dtype == DType::float64;
  with_checked_queue(handle, needs_float64,
                     [&](sycl::queue& queue) { schedule(LaunchBlocks{queue}); });
}

}  // namespace exact::xpu
