// Work that the host waits for, apart from the caller's stream, which may be busy or be capturing a
// graph.
#pragma once

#include <vector>

#include "driver.h"

namespace exact::cuda {

class SideStream {
 public:
  explicit SideStream(int device);
  ~SideStream();
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  DeviceStream stream() const { return stream_; }
  // The memory lasts as long as this object.
  char* allocate(int64_t bytes);
  // Waits for it, and for all before it.
  void copy(void* to, const void* from, int64_t bytes) const;

 private:
  DeviceStream stream_;
  int capture_mode_;
  std::vector<void*> held_;
};

}  // namespace exact::cuda
