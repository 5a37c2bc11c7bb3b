#include "lines.h"

#include <algorithm>

namespace exact {
namespace {

Loops merged_loops(const View& x, DimensionSet dimensions, const int64_t* const* strides) {
  int order[kMaxRank], count = 0;
  for (int d = x.rank - 1; d >= 0; --d) {
    if (dimensions >> d & 1 && x.sizes[d] != 1) order[count++] = d;
  }
  // A broadcast dimension goes last.
  const auto key = [&](int d) { return std::pair(uint64_t(x.strides[d] - 1), -d); };
  std::sort(order, order + count, [&](int a, int b) { return key(a) < key(b); });

  Loops loops;
  for (int i = 0; i < count; ++i) {
    const int d = order[i], last = loops.rank - 1;
    bool continues_last = last >= 0;
    for (int role = 0; role < kRoles; ++role) {
      int64_t* own = loops.strides[role];
      own[loops.rank] = strides[role] ? strides[role][d] : 0;
      continues_last = continues_last && own[loops.rank] == own[last] * loops.sizes[last];
    }
    if (continues_last) {
      loops.sizes[last] *= x.sizes[d];
    } else {
      loops.sizes[loops.rank++] = x.sizes[d];
    }
  }
  if (loops.rank == 0) {
    loops.sizes[loops.rank++] = 1;
    for (auto& own : loops.strides) own[0] = 0;
  }
  return loops;
}

}  // namespace

void plan_loops(LinePlan& plan, const View& x, DimensionSet along, const int64_t* const* strides) {
  plan.across = merged_loops(x, ~along, strides);
  plan.along = merged_loops(x, along, strides);
}

bool LinePlan::is_across_memory() const {
  return uint64_t(across.strides[kX][0] - 1) < uint64_t(along.strides[kX][0] - 1);
}

bool LinePlan::is_regular() const {
  return across.rank <= Loops::kMostRank && along.rank <= (is_row_wise(op) ? 1 : Loops::kMostRank);
}

}  // namespace exact
