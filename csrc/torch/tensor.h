// An owned tensor handle. It uses the C shim directly: torch::stable::Tensor allocates on the heap
// twice for each argument, which shows in the cost of a small call.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "../layout/view.h"
#include "library.h"

namespace exact {

struct Device {
  int32_t type, index;

  bool is_cpu() const { return type == aoti_torch_device_type_cpu(); }
  bool operator!=(const Device& other) const {
    return type != other.type || (index != other.index && !is_cpu());
  }
  std::string name() const;
};

// A GPU's allocator has failed. The C shim swallows torch's own exception.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Throws for a dtype that no op takes.
DType from_torch_dtype(int32_t code);
int32_t to_torch_dtype(DType dtype);
const char* name_of(DType dtype);
// Such as "[2, 3]".
std::string describe(int rank, const int64_t* sizes);

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(StableIValue boxed) : handle_(reinterpret_cast<AtenTensorHandle>(boxed)) {}
  static Tensor allocate(const Shape& shape, const int64_t* strides, int32_t torch_dtype,
                         Device device);
  // Row-major, except that the dimensions with a bit in `innermost` go inside the others.
  static Tensor dense(const Shape& shape, DType dtype, Device device, uint64_t innermost = 0);

  explicit operator bool() const { return bool(handle_); }
  Device device() const;
  int32_t torch_dtype() const;
  // Both throw unless the tensor's storage holds all its elements.
  // `as` stands in for a dtype of the same size that DType lacks.
  View read(std::optional<DType> as = {}) const { return view(false, as); }
  View write(std::optional<DType> as = {}) const { return view(true, as); }
  void copy_from(const Tensor& source) const;
  StableIValue release() { return reinterpret_cast<StableIValue>(handle_.release()); }

 private:
  struct Delete {
    void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
  };

  View view(bool writable, std::optional<DType> as) const;

  std::unique_ptr<AtenTensorOpaque, Delete> handle_;
};

// Takes ownership of a boxed list and of its tensors.
template <class T>
std::vector<T> unbox_list(StableIValue boxed) {
  if constexpr (std::is_same_v<T, Tensor>) {
    const auto handles = torch::stable::detail::to<std::vector<StableIValue>>(boxed);
    return std::vector<Tensor>(handles.begin(), handles.end());
  } else {
    return torch::stable::detail::to<std::vector<T>>(boxed);
  }
}

}  // namespace exact
