// An array whose float dtype is known only at run time.
#pragma once

#include "call.h"

namespace exact::routines {

// GCC does not vectorise copies of a struct, so these two move its bits.
template <class T>
EXACT_INLINE Compute<T> widened(const T& from) {
  if constexpr (kIs16Bit<T>)
    return widen(T{from.bits});
  else
    return from;
}

template <class T>
EXACT_INLINE void store_narrowed(T& to, Compute<T> value) {
  if constexpr (kIs16Bit<T>)
    to.bits = narrow<T>(value).bits;
  else
    to = narrow<T>(value);
}

// Neighbours in memory. A GPU moves them at once if they are aligned.
template <class T, int Count>
struct alignas(kOnGpu ? std::min<size_t>(sizeof(T) * Count, 16) : alignof(T)) Vector {
  std::conditional_t<kIs16Bit<T>, uint16_t, T> at[Count];

  static EXACT_INLINE bool suits(const T* first, int64_t stride = 0) {
    return (uintptr_t(first) | stride * sizeof(T)) % alignof(Vector) == 0;
  }

  static EXACT_INLINE Vector from(const T* first) {
    if constexpr (kOnGpu) return *reinterpret_cast<const Vector*>(first);
    Vector vector;
    memcpy(&vector, first, sizeof(Vector));
    return vector;
  }

  EXACT_INLINE void store(T* first) const {
    kOnGpu ? void(*reinterpret_cast<Vector*>(first) = *this)
           : void(memcpy(first, this, sizeof(Vector)));
  }

  EXACT_INLINE Compute<T> get(int i) const { return widen(T{at[i]}); }

  EXACT_INLINE void set(int i, Compute<T> value) {
    if constexpr (kIs16Bit<T>) {
      at[i] = narrow<T>(value).bits;
    } else {
      at[i] = narrow<T>(value);
    }
  }
};

template <class T, int Count>
EXACT_INLINE bool any_of(const T (&flags)[Count]) {
  T any = 0;
  EXACT_OR_LANES
  for (int c = 0; c < Count; ++c) any |= flags[c];
  return any != 0;
}

// A bit for each lane that has lost something, which is rare. No loss is -0.
template <int Count>
EXACT_INLINE uint32_t lanes_with(const double (&losses)[Count]) {
  uint64_t any = 0;
  EXACT_OR_LANES
  for (int c = 0; c < Count; ++c) any |= bits_of(losses[c]);
  uint32_t lanes = 0;
  if (any == 0) return 0;
  EXACT_UNROLL_ALL_ON_GPU
  for (int c = 0; c < Count; ++c) {
    const uint32_t has_lost = losses[c] != 0;  // in one expression, GCC 12's UBSan miscompiles it
    lanes |= has_lost << c;
  }
  return lanes;
}

EXACT_INLINE float rounded_to(DType dtype, float x) {
  visit_short_float(dtype,
                    [&](auto stored) EXACT_LAMBDA { x = widen(narrow<decltype(stored)>(x)); });
  return x;
}

struct AnyFloats {
  char* data = nullptr;
  DType dtype = DType::float32;

  AnyFloats() = default;
  AnyFloats(const View& view) : data(view.data), dtype(view.dtype) {}
  EXACT_INLINE AnyFloats(char* data, DType dtype) : data(data), dtype(dtype) {}

  EXACT_INLINE int64_t element_bytes() const {
    return dtype == DType::float64 ? 8 : dtype == DType::float32 ? 4 : 2;
  }
  EXACT_INLINE AnyFloats from(int64_t i) const { return {data + i * element_bytes(), dtype}; }

  // Calls visit(pointer). F must hold the elements.
  template <class F = double, class Visitor>
  EXACT_INLINE void visit(Visitor visit) const {
    if constexpr (std::is_same_v<F, double>) {
      if (dtype == DType::float64) return visit(reinterpret_cast<double*>(data));
    }
    visit_short_float(
        dtype, [&](auto stored) EXACT_LAMBDA { visit(reinterpret_cast<decltype(stored)*>(data)); });
  }

  template <class F>
  EXACT_INLINE F get(int64_t i) const {
    F value = 0;
    visit<F>([&](auto* values) EXACT_LAMBDA { value = widen(values[i]); });
    return value;
  }

  EXACT_INLINE double operator[](int64_t i) const { return get<double>(i); }

  // As torch casts: to 16 bits through float32.
  template <class F>
  EXACT_INLINE void store(int64_t i, F value) const {
    visit<F>([&](auto* values) EXACT_LAMBDA {
      using T = std::remove_pointer_t<decltype(values)>;
      values[i] = narrow<T>(Compute<T>(value));
    });
  }

  // Which elements of an array F[Rows][Count] are in memory, and where. The others read as 0.
  struct Patch {
    int64_t first;
    int count;
    int rows = 1;
    int64_t row_stride = 0, stride = 1;
  };

  // Or a caller's loop would keep the offset of each element in registers.
  static EXACT_INLINE void hide_strides([[maybe_unused]] Patch& patch) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+l"(patch.row_stride));
#endif
  }

  template <class F, int Rows, int Count>
  EXACT_INLINE void load(Patch patch, F (&to)[Rows][Count]) const {
    if (Rows > 1) hide_strides(patch);
    visit<F>([&](auto* values) EXACT_LAMBDA {
      using Own = Vector<std::remove_pointer_t<decltype(values)>, Count>;
      values += patch.first;
      if (!kOnGpu && patch.count == Count && patch.stride == 1 && patch.rows >= Rows) {
        for (int r = 0; r < Rows; ++r, values += patch.row_stride) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) to[r][c] = widened(values[c]);
        }
        return;
      }
      if (patch.count == Count && patch.stride == 1 && Own::suits(values, patch.row_stride)) {
        Own vectors[Rows];
        EXACT_UNROLL
        for (int r = 0; r < Rows; ++r)
          vectors[r] = r < patch.rows ? Own::from(values + r * patch.row_stride) : Own{};
        EXACT_UNROLL
        for (int r = 0; r < Rows; ++r) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) to[r][c] = vectors[r].get(c);
        }
        return;
      }
      EXACT_UNROLL_ALL_ON_GPU
      for (int r = 0; r < Rows; ++r, values += patch.row_stride) {
        EXACT_UNROLL_ALL_ON_GPU
        for (int c = 0; c < Count; ++c)
          to[r][c] = r < patch.rows && c < patch.count ? widen(values[c * patch.stride]) : 0;
      }
    });
  }

  template <class F, int Rows, int Count>
  EXACT_INLINE void store(Patch patch, const F (&from)[Rows][Count]) const {
    if (Rows > 1) hide_strides(patch);
    visit<F>([&](auto* values) EXACT_LAMBDA {
      using T = std::remove_pointer_t<decltype(values)>;
      values += patch.first;
      const bool is_whole = patch.count == Count && patch.stride == 1 &&
                            Vector<T, Count>::suits(values, patch.row_stride);
      EXACT_UNROLL_ALL_ON_GPU
      for (int r = 0; r < Rows; ++r, values += patch.row_stride) {
        if (r >= patch.rows) break;
        if (!kOnGpu && is_whole) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) store_narrowed(values[c], Compute<T>(from[r][c]));
          continue;
        }
        Vector<T, Count> vector;
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) vector.set(c, from[r][c]);
        if (is_whole) {
          vector.store(values);
          continue;
        }
        EXACT_UNROLL_ALL_ON_GPU
        for (int c = 0; c < Count; ++c) {
          if (c < patch.count) values[c * patch.stride] = T{vector.at[c]};
        }
      }
    });
  }
};

}  // namespace exact::routines
