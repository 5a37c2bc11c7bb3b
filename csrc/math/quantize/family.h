// quantize: x / scale rounded straight to a grid, plus a zero point, within bounds.
#pragma once

#include "../family.h"
#include "grids.h"

namespace exact {

struct Quantize {
  static constexpr FamilyId kId = FamilyId::quantize;
  // For every one-byte dtype, the plan's result type is uint8. The plan's `settings` are the
  // bounds.
  enum Index : uint8_t { integer, float8_e4m3fn, float8_e5m2 };
  enum Input { kX, kScale, kZeroPoint, kArity };

  // Calls visit(grid).
  template <class R, class Visitor>
  static void visit(KernelId id, Visitor visit) {
    if constexpr (sizeof(R) == 1) {
      if (id.op == float8_e4m3fn) return visit(Float8Grid<3>{});
      if (id.op == float8_e5m2) return visit(Float8Grid<2>{});
    }
    visit(IntegerGrid<R>{});
  }

  // Whether float32 is precise enough for codes of this type.
  template <class R>
  static constexpr bool kFitsFloat32 = sizeof(R) <= 2;
};

}  // namespace exact
