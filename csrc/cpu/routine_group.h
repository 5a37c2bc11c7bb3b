// Defines the function that runs a group of routines. Include the group's header first.
#include <memory>

#include "routines.h"

namespace exact::cpu {

// One thread.
struct Team {
  char* memory;

  template <class Visitor>
  EXACT_INLINE void each(int count, Visitor visit) const {
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) visit(i);
  }

  template <class Visitor>
  EXACT_INLINE void each(int rows, int columns, Visitor visit) const {
    for (int row = 0; row < rows; ++row) {
#pragma GCC ivdep
      for (int column = 0; column < columns; ++column) visit(row, column);
    }
  }

  EXACT_INLINE void sync() const {}
  EXACT_INLINE char* shared() const { return memory; }
};

}  // namespace exact::cpu

#define EXACT_LOOPS "routine_teams.inc"
#include "each_isa.h"

namespace exact::cpu {

template <routines::Group Which>
void run_routine(const routines::Call& call, ParallelFor parallel_for) {
  static constexpr decltype(&baseline::run_group) kForEachIsa[] = {EXACT_EACH_ISA(run_group)};
  const DefaultFloatMode mode;
  kForEachIsa[instruction_set()](call, parallel_for);
}

template void run_routine<EXACT_GROUP>(const routines::Call&, ParallelFor);

}  // namespace exact::cpu
