// A family is a group of ops whose kernels are compiled together. This header, which only numbers
// the families, is all that they share.
#pragma once

#include "op.h"

namespace exact {

enum class FamilyId : uint8_t { arithmetic, formulas, quantize, functions, random, count };

struct KernelId {
  FamilyId family;
  uint8_t op;            // its place in the family's list
  uint8_t shortcut = 0;  // its place among the op's shortcuts, from 1; 0 for the op itself
};

struct Operator {
  const char* name;
  const char* public_name;
  int arity;
  KernelId kernel;
};

// Calls visit(op) with the op's shortcut of this number, or with the op itself if that shortcut
// does not exist here. op.h says what a shortcut is.
template <class Op, class... Shortcuts, class Visitor>
void visit_shortcut(FirstOf<Shortcuts...>, int shortcut, Visitor visit) {
  int place = 0;
  [[maybe_unused]] const auto is_visited = [&](auto op) {
    using Shortcut = decltype(op);
    if (++place != shortcut) return false;
    if constexpr (Shortcut::kExists && !(kOnGpu && Shortcut::kIsForCpu)) return visit(op), true;
    return false;
  };
  if (!(is_visited(Shortcuts{}) || ...)) visit(Op{});
}

}  // namespace exact

#define EXACT_OP_INDEX(name, Op) name,
#define EXACT_OP_OPERATOR(name, Op) \
  {#name, Op<float>::kPublicName ? Op<float>::kPublicName : #name, Op<float>::kArity, {kId, name}},
#define EXACT_OP_CASE(name, Op)                                               \
  case name:                                                                  \
    if constexpr (Op<R>::kExists)                                             \
      visit_shortcut<Op<R>>(typename Op<R>::Shortcuts{}, id.shortcut, visit); \
    break;

// OPS(X) calls X(name of the operator, op as a template over the result's type) for each op.
// `visit<R>` calls visit(op) for a kernel with results of type R, if there is one.
#define EXACT_POINTWISE_FAMILY(Family, family_id, OPS)                 \
  struct Family {                                                      \
    static constexpr FamilyId kId = FamilyId::family_id;               \
    enum Index : uint8_t { OPS(EXACT_OP_INDEX) };                      \
    static constexpr Operator kOperators[] = {OPS(EXACT_OP_OPERATOR)}; \
    template <class R, class Visitor>                                  \
    static void visit(KernelId id, Visitor visit) {                    \
      switch (id.op) { OPS(EXACT_OP_CASE) }                            \
    }                                                                  \
  }
