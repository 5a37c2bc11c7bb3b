// The pointwise families, for the host code that serves them all. No kernel includes this.
#pragma once

#include "arithmetic/family.h"
#include "formulas.h"
#include "functions/family.h"
#include "random.h"

namespace exact {

template <class Visitor>
void for_each_pointwise_family(Visitor visit) {
  visit(Arithmetic{});
  visit(Formulas{});
  visit(Functions{});
  visit(Random{});
}

}  // namespace exact
