// The argument checks that all families share, and their errors.
#pragma once

#include <stdexcept>

#include "tensor.h"

namespace exact {

[[noreturn]] inline void refuse(const std::string& cause) { throw std::runtime_error(cause); }

inline void require(bool holds, const char* cause) {
  if (!holds) refuse(cause);
}

// Throws what Python sees as torch.OutOfMemoryError.
[[noreturn]] void report_out_of_memory(const std::string& message);

template <class Call>
void naming_errors(const char* name, Call call) {
  try {
    call();
  } catch (const OutOfMemory& error) {
    report_out_of_memory(std::string("exact_ops.") + name + ": " + error.what());
  } catch (const std::runtime_error& error) {
    refuse(std::string("exact_ops.") + name + ": " + error.what());
  }
}

Shape shape_of(const View& view);
bool has_shape(const View& view, const Shape& shape);

void require_device(const Tensor& tensor, Device device);
// Throws unless `out` has this shape and no two of its elements share memory.
void require_writable(const View& out, const Shape& shape);

}  // namespace exact
