// Puts this thread in IEEE's default mode for a scope, whatever torch.set_flush_denormal or
// another library has left in the control register.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace exact {

class DefaultFloatMode {
 public:
  DefaultFloatMode() : saved_(read()) {
    if (must_change()) write(kDefault);
  }
  ~DefaultFloatMode() {
    if (must_change()) write(saved_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

  // For the rest of the thread's life.
  static void keep() { write(kDefault); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kDefault = 0x1f80, kStatusFlags = 0x3f;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint32_t mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  static constexpr uint64_t kDefault = 0, kStatusFlags = 0;
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "exact-ops can control the floating-point mode of x86-64 and aarch64 only"
#endif

  bool must_change() const { return (saved_ & ~kStatusFlags) != kDefault; }

  const uint64_t saved_;
};

}  // namespace exact
