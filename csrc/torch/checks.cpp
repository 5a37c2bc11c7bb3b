#include "checks.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>

#include "../layout/fast_probe.h"
#include "../layout/overlap.h"

namespace exact {

void warn(const std::string& message) {
  aoti_torch_warn(__func__, "exact_ops", 0, message.c_str());
}

// c10::OutOfMemoryError is outside the stable ABI. It is looked up by name, so that the library
// still loads in a torch that has renamed it, where the error is a plain RuntimeError.
void report_out_of_memory(const std::string& message) {
  struct SourceLocation {
    const char *function, *file;
    uint32_t line;
  };
  using Construct = void (*)(void* error, SourceLocation, std::string message);
  const auto construct = reinterpret_cast<Construct>(dlsym(
      RTLD_DEFAULT,
      "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"));
  auto* type = static_cast<std::type_info*>(dlsym(RTLD_DEFAULT, "_ZTIN3c1016OutOfMemoryErrorE"));
  if (!construct || !type) refuse(message);
  constexpr size_t kRoom = 1024;  // a c10::Error has about 130 bytes
  void* error = abi::__cxa_allocate_exception(kRoom);
  construct(error, {__func__, "exact_ops", 0}, message);
  abi::__cxa_throw(error, type, [](void* own) { static_cast<std::exception*>(own)->~exception(); });
}

Shape shape_of(const View& view) {
  Shape shape;
  std::copy_n(view.sizes, shape.rank = view.rank, shape.sizes);
  return shape;
}

bool has_shape(const View& view, const Shape& shape) {
  return std::equal(view.sizes, view.sizes + view.rank, shape.sizes, shape.sizes + shape.rank);
}

void require_device(const Tensor& tensor, Device device) {
  if (tensor.device() != device) {
    refuse("expected all tensors on one device, but found " + tensor.device().name() + " and " +
           device.name());
  }
}

void require_writable(const View& out, const Shape& shape) {
  if (!has_shape(out, shape)) {
    refuse("out has shape " + describe(out.rank, out.sizes) + ", but the result has shape " +
           describe(shape.rank, shape.sizes));
  }
  require(out.extent() == 0 || !overlaps_itself(out),
          "out overlaps itself in memory; is it an expanded tensor?");
}

}  // namespace exact
