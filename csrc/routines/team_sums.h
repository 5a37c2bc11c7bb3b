// Sums that the members of a team share. Their number is a power of two, and all must make each
// call.
#pragma once

#include "call.h"
#include "exact_dot.h"

namespace exact::routines {

inline TeamSize team_for_sum(int64_t parts) {
  const int64_t members = kOnGpu ? std::clamp<int64_t>(power_of_two_from(parts / 2), 32, 256) : 1;
  return {members, members * int64_t(sizeof(Estimate)), 16 * parts + 64};
}

// Merges own(member) of all members, and gives each the result.
template <class Sum, class Team, class Own>
EXACT_INLINE Sum merged(const Team& team, int members, Own own) {
  Sum* sums = reinterpret_cast<Sum*>(team.shared());
  team.each(members, [&](int member) EXACT_LAMBDA { sums[member] = own(member); });
  EXACT_KEEP_LOOP
  for (int half = members / 2; half > 0; half /= 2)
    team.each(half, [&](int i) EXACT_LAMBDA { sums[i].merge(sums[i + half]); });
  const Sum all = sums[0];
  team.sync();
  return all;
}

// Merges part(k) for each k below `count`.
template <class Sum, class Team, class Part>
EXACT_INLINE Sum merged(const Team& team, int members, int64_t count, Part part) {
  return merged<Sum>(team, members, [&](int member) EXACT_LAMBDA {
    Sum sum{};
    EXACT_UNROLL_ON_GPU
    for (int64_t k = member; k < count; k += members) sum.merge(part(k));
    return sum;
  });
}

}  // namespace exact::routines
