// Index arithmetic of the kernels that work on lines. Offsets have 64 bits.
#pragma once

#include <algorithm>

#include "team.h"

namespace exact::gpu {

// As Divider, for numbers below 2^63.
struct LongDivider {
  uint64_t divisor, multiplier;
  uint32_t shift;

  static LongDivider by(int64_t size) {
    const uint64_t divisor = std::max<int64_t>(size, 1);
    const uint32_t shift = ceil_log2(divisor);
    const auto excess = static_cast<unsigned __int128>((uint64_t(1) << shift) - divisor);
    return {divisor, uint64_t((excess << 64) / divisor + 1), shift};
  }

  EXACT_INLINE uint64_t quotient(uint64_t n) const {
#if defined(__CUDA_ARCH__)
    return (__umul64hi(n, multiplier) + n) >> shift;
#elif defined(SYCL_LANGUAGE_VERSION)
    return (sycl::mul_hi(n, multiplier) + n) >> shift;
#else
    return n / divisor;
#endif
  }
};

// An offset for each operand, in elements. The compiler drops those that a kernel does not use.
struct Offsets {
  int64_t of[kRoles];

  EXACT_INLINE Offsets plus(const Offsets& strides, int64_t steps) const {
    Offsets sum;
    EXACT_UNROLL
    for (int role = 0; role < kRoles; ++role) sum.of[role] = of[role] + strides.of[role] * steps;
    return sum;
  }
};

struct KernelLoops {
  int inner_rank;
  LongDivider inner_sizes[Loops::kMostRank - 1];
  Offsets inner_strides[Loops::kMostRank - 1], outermost_strides;

  static KernelLoops of(const Loops& loops) {
    KernelLoops own{};
    own.inner_rank = loops.rank - 1;
    for (int d = 0; d < loops.rank; ++d) {
      if (d < own.inner_rank) own.inner_sizes[d] = LongDivider::by(loops.sizes[d]);
      Offsets& strides = d < own.inner_rank ? own.inner_strides[d] : own.outermost_strides;
      for (int role = 0; role < kRoles; ++role) strides.of[role] = loops.strides[role][d];
    }
    return own;
  }

  // Flat: there is only one loop.
  template <bool Flat = false>
  EXACT_INLINE Offsets locate(uint64_t index, Offsets from = {}) const {
    if constexpr (!Flat) {
      EXACT_FOR_DIMENSIONS(d, inner_rank, Loops::kMostRank - 1) {
        const uint64_t outer = inner_sizes[d].quotient(index);
        from = from.plus(inner_strides[d], index - outer * inner_sizes[d].divisor);
        index = outer;
      }
    }
    return from.plus(outermost_strides, index);
  }
};

// The arguments that all kernels on lines share. It has no double, as Arc A-series would refuse
// that.
struct LineJob {
  char* data[kRoles];
  KernelLoops across, along;
  int64_t lines, length;
  TeamShape team;
  // Fills the tail padding. A derived job would put members there, and DPC++ then gets the
  // arguments' sizes wrong.
  uint32_t unused = 0;

  explicit LineJob(const LinePlan& plan)
      : across(KernelLoops::of(plan.across)),
        along(KernelLoops::of(plan.along)),
        lines(plan.across.count()),
        length(plan.along.count()),
        team{} {
    std::copy_n(plan.data, int(kRoles), data);
  }

  template <class T>
  EXACT_INLINE T* at(Role role, const Offsets& offsets) const {
    return reinterpret_cast<T*>(data[role]) + offsets.of[role];
  }
};

template <class T>
inline constexpr int kLengthOfPack = kPackBytes / sizeof(T);

// How many elements there are before the first that starts a pack.
template <class T>
EXACT_INLINE uint32_t elements_before_pack(const T* first) {
  return (kPackBytes - uintptr_t(first) % kPackBytes) % kPackBytes / sizeof(T);
}

// Whether the innermost of `loops` divides into aligned packs of `length` elements of this operand.
inline bool has_packs(const LinePlan& plan, const Loops& loops, Role role, int length) {
  bool fits = loops.strides[role][0] == 1 && loops.sizes[0] % length == 0 &&
              uintptr_t(plan.data[role]) % (length * size_of(plan.dtype)) == 0;
  for (const Loops* own : {&plan.across, &plan.along}) {
    for (int d = own == &loops; d < own->rank; ++d) fits &= own->strides[role][d] % length == 0;
  }
  return fits;
}

}  // namespace exact::gpu
