// What the calls of all families check, and how they refuse.
#pragma once

#include <stdexcept>

#include "tensor.h"

namespace exact {

[[noreturn]] inline void refuse(const std::string& cause) { throw std::runtime_error(cause); }

inline void require(bool holds, const char* cause) {
  if (!holds) refuse(cause);
}

template <class Call>
void naming_errors(const char* name, Call call) {
  try {
    call();
  } catch (const std::runtime_error& error) {
    refuse(std::string("exact_ops.") + name + ": " + error.what());
  }
}

Shape shape_of(const View& view);
bool has_shape(const View& view, const Shape& shape);

void require_device(const Tensor& tensor, Device device);
// `out` has the shape, and no element twice.
void require_writable(const View& out, const Shape& shape);

}  // namespace exact
