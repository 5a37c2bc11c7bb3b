// The shape and strides of an op's result. _core/pointwise.py in Python follows the same rules.
#pragma once

#include <optional>

#include "view.h"

namespace exact {

// Empty if the inputs do not broadcast.
std::optional<Shape> broadcast_shape(const Inputs& inputs);

// Dense strides that keep the inputs' order of dimensions, as torch's elementwise ops choose them.
void choose_strides(const Shape& shape, const Inputs& inputs, int64_t* strides);

}  // namespace exact
