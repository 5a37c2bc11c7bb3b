// The sums and the row-wise ops on the CPU back end.
#pragma once

#include "../layout/lines.h"
#include "threads.h"

namespace exact::cpu {

// Throws if an index of index_add is out of range, before anything is written.
void run_sums(const LinePlan& plan, ParallelFor parallel_for);
void run_rows(const LinePlan& plan, ParallelFor parallel_for);

inline void run_lines(const LinePlan& plan, ParallelFor parallel_for) {
  is_row_wise(plan.op) ? run_rows(plan, parallel_for) : run_sums(plan, parallel_for);
}

// The lines of a plan, in groups of neighbours.
struct Groups {
  int64_t neighbours, most, in_each, count;

  Groups(const LinePlan& plan, int64_t most)
      : neighbours(plan.across.sizes[0]),
        most(most),
        in_each((neighbours + most - 1) / most),
        count(neighbours ? plan.across.count() / neighbours * in_each : 0) {}

  // Calls visit(first line, number of lines) for each of these groups.
  template <class Visitor>
  EXACT_INLINE void walk(int64_t begin, int64_t end, Visitor visit) const {
    if (begin == end) return;
    int64_t outer = begin / in_each * neighbours, inner = begin % in_each * most;
    for (; begin < end; ++begin) {
      visit(outer + inner, int(std::min(most, neighbours - inner)));
      if ((inner += most) >= neighbours) outer += neighbours, inner = 0;
    }
  }
};

}  // namespace exact::cpu
