#include "fingerprint.h"

#include <algorithm>

namespace exact {

FingerprintPlan make_fingerprint_plan(const View& view, uint64_t largest, uint64_t* sum) {
  using Loop = FingerprintPlan::Loop;
  FingerprintPlan plan{view.data, sum, largest, 1, size_of(view.dtype), 0, {}};
  Loop loops[kMaxRank];
  int rank = 0;
  for (int d = view.rank - 1; d >= 0; --d) {
    if (view.sizes[d] > 1) loops[rank++] = {view.sizes[d], view.strides[d], plan.count * kKeyStep};
    plan.count *= view.sizes[d];
  }
  // Subtracting 1 makes a stride of 0 the largest, so broadcast dimensions go outermost.
  std::sort(loops, loops + rank, [](const Loop& a, const Loop& b) {
    return uint64_t(a.stride) - 1 < uint64_t(b.stride) - 1;
  });
  for (int d = 0; d < rank; ++d) {
    Loop& inner = plan.loops[std::max(plan.rank - 1, 0)];
    if (plan.rank > 0 && loops[d].stride == inner.stride * inner.size &&
        loops[d].key_step == inner.key_step * inner.size) {
      inner.size *= loops[d].size;
    } else {
      plan.loops[plan.rank++] = loops[d];
    }
  }
  if (plan.rank == 0) plan.loops[plan.rank++] = {1, 1, kKeyStep};
  return plan;
}

}  // namespace exact
