// Exact tests of whether strided views share memory.
//
// In general that is a subset-sum problem. Slices, transposes and broadcasts take a few steps; a
// pair that takes more than a million counts as overlapping.
#pragma once

#include "view.h"

namespace exact {

// Whether two indices of a non-empty view name one element.
bool overlaps_itself(const View& view);

// Whether writing `out` can change an element of `input` other than the one at the same index.
bool overlaps_partly(const View& out, const View& input);

}  // namespace exact
