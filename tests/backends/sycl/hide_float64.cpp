// Preloaded, this makes an OpenCL device deny that it has float64, as an Arc A-series card does.
// The SYCL runtime then refuses every kernel that uses `double`.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>

#include <cstring>

[[gnu::visibility("default")]] cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name,
                                                      size_t size, void* value, size_t* written) {
  static const auto real = reinterpret_cast<decltype(&clGetDeviceInfo)>(
      dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "clGetDeviceInfo"));
  const cl_int status = real(device, name, size, value, written);
  if (status == CL_SUCCESS && name == CL_DEVICE_EXTENSIONS && value) {
    constexpr char kExtension[] = "cl_khr_fp64";
    if (char* found = strstr(static_cast<char*>(value), kExtension))
      memset(found, ' ', strlen(kExtension));
  }
  return status;
}
