#include "tensor.h"

#include <algorithm>
#include <stdexcept>

namespace exact {
namespace {

constexpr auto aoti_torch_dtype_boolean = aoti_torch_dtype_bool;

const int32_t kTorchCodes[] = {
#define X(name, Type) aoti_torch_dtype_##name(),
    EXACT_DTYPES(X)
#undef X
};

}  // namespace

std::string Device::name() const {
  if (is_cpu()) return "cpu";
  return (type == aoti_torch_device_type_cuda() ? "cuda:" : "xpu:") + std::to_string(index);
}

DType from_torch_dtype(int32_t code) {
  for (size_t i = 0; i < std::size(kTorchCodes); ++i) {
    if (kTorchCodes[i] == code) return DType(i);
  }
  const auto type = static_cast<torch::headeronly::ScalarType>(code);
  throw std::runtime_error(std::string(toString(type)) + " is not supported");
}

int32_t to_torch_dtype(DType dtype) { return kTorchCodes[int(dtype)]; }

const char* name_of(DType dtype) {
  static constexpr const char* kNames[] = {
#define X(name, Type) #name,
      EXACT_DTYPES(X)
#undef X
  };
  return kNames[int(dtype)];
}

std::string describe(int rank, const int64_t* sizes) {
  std::string text;
  for (int d = 0; d < rank; ++d) text += (d ? ", " : "") + std::to_string(sizes[d]);
  return "[" + text + "]";
}

Tensor Tensor::allocate(const Shape& shape, const int64_t* strides, int32_t torch_dtype,
                        Device device) {
  AtenTensorHandle handle;
  if (aoti_torch_empty_strided(shape.rank, shape.sizes, strides, torch_dtype, device.type,
                               device.index, &handle) != AOTI_TORCH_SUCCESS) {
    int64_t bytes = aoti_torch_dtype_element_size(torch_dtype);
    for (int d = 0; d < shape.rank; ++d) {
      if (__builtin_mul_overflow(bytes, std::max<int64_t>(shape.sizes[d], 1), &bytes)) {
        throw std::runtime_error("the result's shape " + describe(shape.rank, shape.sizes) +
                                 " is too large for any tensor");
      }
    }
    // Batch-size finders look for the words "out of memory".
    const bool cuda = device.type == aoti_torch_device_type_cuda();
    const std::string cause = std::string(cuda ? "CUDA " : "") +
                              "out of memory. The result could not be allocated on " +
                              device.name();
    if (device.is_cpu()) throw std::runtime_error(cause);  // as torch does
    throw OutOfMemory(cause);
  }
  return Tensor(reinterpret_cast<StableIValue>(handle));
}

Tensor Tensor::dense(const Shape& shape, DType dtype, Device device, uint64_t innermost) {
  int64_t strides[kMaxRank];
  uint64_t stride = 1;  // wraps for a shape that the allocator then refuses
  for (const uint64_t set : {innermost, ~innermost}) {
    for (int d = shape.rank - 1; d >= 0; --d) {
      if (!(set >> d & 1)) continue;
      strides[d] = int64_t(stride);
      stride *= std::max<int64_t>(shape.sizes[d], 1);
    }
  }
  return allocate(shape, strides, to_torch_dtype(dtype), device);
}

Device Tensor::device() const {
  Device device;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(handle_.get(), &device.type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(handle_.get(), &device.index));
  return device;
}

int32_t Tensor::torch_dtype() const {
  int32_t dtype;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(handle_.get(), &dtype));
  return dtype;
}

void Tensor::copy_from(const Tensor& source) const {
  TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(handle_.get(), source.handle_.get(), /*non_blocking=*/0));
}

View Tensor::view(bool writable, std::optional<DType> as) const {
  const AtenTensorHandle handle = handle_.get();
  int64_t rank, *sizes, *strides, offset, capacity;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(handle, &rank));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(handle, &sizes));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(handle, &strides));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_offset(handle, &offset));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(handle, &capacity));
  if (rank > kMaxRank) {
    throw std::runtime_error("tensors may have at most " + std::to_string(kMaxRank) +
                             " dimensions");
  }
  View view{nullptr,          as ? *as : from_torch_dtype(torch_dtype()), int(rank), sizes, strides,
            device().is_cpu()};
  if (view.extent() == 0) return view;
  if ((offset + view.extent()) * size_of(view.dtype) > capacity) {
    throw std::runtime_error("a tensor's storage is too small for it; was it freed?");
  }
  // Asking for a writable pointer would end copy-on-write sharing.
  void** data = reinterpret_cast<void**>(&view.data);
  TORCH_ERROR_CODE_CHECK(writable
                             ? torch_get_mutable_data_ptr(handle, data)
                             : torch_get_const_data_ptr(handle, const_cast<const void**>(data)));
  return view;
}

}  // namespace exact
