// Loops that visit a tensor's elements in memory order, and track each element's key for the hash.
#pragma once

#include "../math/fingerprint.h"
#include "view.h"

namespace exact {

struct FingerprintPlan {
  struct Loop {
    int64_t size, stride;
    uint64_t key_step;
  };

  const char* data;
  uint64_t* sum;  // on the tensor's device; the fingerprint is added to it
  uint64_t largest;
  int64_t count;
  int element_bytes, rank;
  Loop loops[kMaxRank];  // innermost first, and at least one
};

// The view is not empty.
FingerprintPlan make_fingerprint_plan(const View& view, uint64_t largest, uint64_t* sum);

// Calls visit(Bits{}) for the unsigned type of the plan's elements.
template <class Visitor>
void visit_bits(const FingerprintPlan& plan, Visitor visit) {
  switch (plan.element_bytes) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

struct FingerprintPlace {
  int64_t offset;
  uint64_t key;
};

// The offset and key of the element that the loops visit at position `index`.
template <class Index>
EXACT_INLINE FingerprintPlace place_in(const FingerprintPlan& plan, Index index) {
  FingerprintPlace place{0, kKeyStep};
  EXACT_KEEP_LOOP
  for (int d = 0; d < plan.rank; ++d) {
    const FingerprintPlan::Loop& loop = plan.loops[d];
    const Index outer = d + 1 < plan.rank ? index / Index(loop.size) : 0;
    const Index own = index - outer * Index(loop.size);
    place.offset += int64_t(own) * loop.stride;
    place.key += uint64_t(own) * loop.key_step;
    index = outer;
  }
  return place;
}

}  // namespace exact
