// What every call does before and around its launches.
#pragma once

#include <stdexcept>
#include <string>

#include "device_check.h"

namespace exact::xpu {

// Calls enqueue(queue) for the sycl::queue at `handle`, if its device can give the right bits.
template <class Enqueue>
void with_checked_queue(void* handle, bool needs_float64, Enqueue enqueue) {
  sycl::queue& queue = *static_cast<sycl::queue*>(handle);
  try {
    require_exact_device(queue);
    if (needs_float64 && !queue.get_device().has(sycl::aspect::fp64)) {
      throw std::runtime_error("the compute type is float64, which " +
                               queue.get_device().get_info<sycl::info::device::name>() +
                               " does not have");
    }
    enqueue(queue);
  } catch (const sycl::exception& error) {
    throw std::runtime_error(std::string("SYCL error: ") + error.what());
  }
}

}  // namespace exact::xpu
