#include <cuda.h>

#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include "side_stream.h"
#include "tensor_map.h"

namespace exact::cuda {
namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();  // or it would be blamed on a later call
  std::string message = std::string("CUDA error: ") + cudaGetErrorString(error);
  if (error == cudaErrorNoKernelImageForDevice) {
    message += "; reinstall exact-ops with this GPU's architecture in TORCH_CUDA_ARCH_LIST";
  }
  if (error == cudaErrorInsufficientDriver) {
    message += "; exact-ops was built with CUDA " + std::to_string(CUDART_VERSION / 1000) +
               ", so reinstall it with an nvcc of torch's CUDA version";
  }
  throw std::runtime_error(message);
}

// The runtime numbers its errors as the driver does.
void check(CUresult error) { check(cudaError_t(error)); }

// Linking to the driver would keep the library from loading on a machine without one.
template <class Function>
Function* from_driver(const char* name) {
  void* function;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream));
  return reinterpret_cast<Function*>(function);
}

__global__ void compiled_like_the_others() {}

Card describe(int device) {
  const auto attribute = [=](cudaDeviceAttr name) {
    int value;
    check(cudaDeviceGetAttribute(&value, name, device));
    return value;
  };
  cudaFuncAttributes kernel;
  check(cudaFuncGetAttributes(&kernel, compiled_like_the_others));
  return {
      attribute(cudaDevAttrComputeCapabilityMajor) * 10 +
          attribute(cudaDevAttrComputeCapabilityMinor),
      kernel.ptxVersion,
      attribute(cudaDevAttrMultiProcessorCount),
      attribute(cudaDevAttrClockRate) * 1e-6,
      attribute(cudaDevAttrMemoryClockRate) * 1e-6 * attribute(cudaDevAttrGlobalMemoryBusWidth) / 4,
      attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio),
      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

// A kernel gets more than 48 KB only if it has asked, on each device.
void allow_shared_memory(void* kernel, uint32_t bytes, int device) {
  static const auto set_attribute =
      from_driver<decltype(cuKernelSetAttribute)>("cuKernelSetAttribute");
  thread_local std::set<std::pair<void*, int>> allowed;
  if (bytes <= 48 << 10 || !allowed.emplace(kernel, device).second) return;
  check(set_attribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      card_of(device).most_shared_bytes, CUkernel(kernel), device));
}

}  // namespace

bool is_current(int device) {
  static const auto get_context = from_driver<CUresult(CUcontext*)>("cuCtxGetCurrent");
  static const auto get_device = from_driver<CUresult(CUdevice*)>("cuCtxGetDevice");
  CUcontext context;
  CUdevice current = -1;
  check(get_context(&context));
  // Asking for the device without a context would trip compute-sanitizer.
  if (context != nullptr) check(get_device(&current));
  return current == device;
}

void make_current(int device) { check(cudaSetDevice(device)); }

int current_device() {
  int device;
  check(cudaGetDevice(&device));
  return device;
}

const Card& card_of(int device) {
  thread_local std::map<int, Card> cards;
  const auto known = cards.find(device);
  return (known != cards.end() ? known : cards.emplace(device, describe(device)).first)->second;
}

void* find_kernel(const void* function) {
  cudaKernel_t kernel;
  check(cudaGetKernel(&kernel, function));
  return kernel;
}

void launch(void* kernel, const void* job, Grid grid, DeviceStream stream) {
  static const auto launch_kernel = from_driver<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  CUlaunchAttribute start_early{};
  start_early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  start_early.value.programmaticStreamSerializationAllowed = 1;
  // Code for an older architecture does not wait, even where it runs on a newer one.
  const unsigned attributes = card_of(stream.device).compiled_for >= 90;
  allow_shared_memory(kernel, grid.shared_bytes, stream.device);
  const CUlaunchConfig config{
      grid.blocks,  1,         1, grid.threads, 1, 1, grid.shared_bytes, CUstream(stream.handle),
      &start_early, attributes};
  void* arguments[] = {const_cast<void*>(job)};
  check(launch_kernel(&config, CUfunction(kernel), arguments, nullptr));
}

TensorMap map_tiles(const void* data, uint64_t terms, uint64_t lines, uint64_t matrices,
                    uint64_t line_bytes, uint64_t matrix_bytes) {
  static const auto encode =
      from_driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {terms, lines, matrices}, strides[] = {line_bytes, matrix_bytes};
  const cuuint32_t tile[] = {64, 128, 1}, steps[] = {1, 1, 1};
  TensorMap map;
  check(encode(reinterpret_cast<CUtensorMap*>(&map), CU_TENSOR_MAP_DATA_TYPE_UINT16, 3,
               const_cast<void*>(data), sizes, strides, tile, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

// While any stream captures, CUDA refuses to wait unless the thread has asked for the relaxed mode.
SideStream::SideStream(int device) : stream_{device, nullptr} {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode));
  capture_mode_ = mode;
  check(cudaStreamCreateWithFlags(reinterpret_cast<cudaStream_t*>(&stream_.handle),
                                  cudaStreamNonBlocking));
}

SideStream::~SideStream() {
  for (void* memory : held_) cudaFreeAsync(memory, cudaStream_t(stream_.handle));
  cudaStreamSynchronize(cudaStream_t(stream_.handle));
  cudaStreamDestroy(cudaStream_t(stream_.handle));
  auto mode = cudaStreamCaptureMode(capture_mode_);
  cudaThreadExchangeStreamCaptureMode(&mode);
}

char* SideStream::allocate(int64_t bytes) {
  void* memory;
  check(cudaMallocAsync(&memory, bytes, cudaStream_t(stream_.handle)));
  return static_cast<char*>(held_.emplace_back(memory));
}

void SideStream::copy(void* to, const void* from, int64_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStream_t(stream_.handle)));
  check(cudaStreamSynchronize(cudaStream_t(stream_.handle)));
}

}  // namespace exact::cuda
