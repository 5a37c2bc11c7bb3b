// The storage types as run-time values.
#pragma once

#include "float64_bits.h"
#include "formats.h"

// X(enumerator, type). uint64 holds Python ints from 2^63 up, and no tensor of a user.
#define EXACT_DTYPES(X) \
  X(boolean, Bool)      \
  X(uint8, uint8_t)     \
  X(int8, int8_t)       \
  X(int16, int16_t)     \
  X(int32, int32_t)     \
  X(int64, int64_t)     \
  X(uint64, uint64_t)   \
  X(float16, Half)      \
  X(bfloat16, BFloat16) \
  X(float32, float)     \
  X(float64, double)

namespace exact {

enum class DType : uint8_t {
#define X(name, Type) name,
  EXACT_DTYPES(X)
#undef X
};
inline constexpr int kDTypeCount = int(DType::float64) + 1;

template <class T>
inline constexpr DType kDTypeOf = DType{};
#define X(name, Type) \
  template <>         \
  inline constexpr DType kDTypeOf<Type> = DType::name;
EXACT_DTYPES(X)
#undef X

#ifdef __SYCL_DEVICE_ONLY__
template <class T>
using Visited = std::conditional_t<std::is_same_v<T, double>, Float64Bits, T>;
#else
template <class T>
using Visited = T;
#endif

// Calls visit(T{}) for the type T that `dtype` stands for.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // the visitor may be for the host alone
#endif
template <class Visitor>
EXACT_INLINE void visit_dtype(DType dtype, Visitor visit) {
  switch (dtype) {
#define X(name, Type) \
  case DType::name: visit(Visited<Type>{}); break;
    EXACT_DTYPES(X)
#undef X
  }
}

template <class T>
inline constexpr bool kIsResultType = !std::is_same_v<T, Bool> && !std::is_same_v<T, uint64_t>;

EXACT_INLINE int size_of(DType dtype) {
  int size = 0;
  visit_dtype(dtype, [&](auto value) { size = sizeof(value); });
  return size;
}

EXACT_INLINE bool is_float(DType dtype) { return dtype >= DType::float16; }

// Reads the element of type `dtype` at `address`, converted straight to the compute type C.
template <class C>
EXACT_INLINE C read_as(const void* address, DType dtype) {
  C value{};
  visit_dtype(dtype, [&](auto stored) {
    using Stored = decltype(stored);
    if constexpr (kCastExists<Stored, C>) value = C(widen(*static_cast<const Stored*>(address)));
  });
  return value;
}

}  // namespace exact
