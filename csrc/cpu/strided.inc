// Runs of floats of any dtype and stride, to and from a dense buffer of their compute type.

template <class T>
void convert_run(const T* __restrict from, int64_t stride, int count, Compute<T>* __restrict to) {
  int i = 0;
  if (stride == 1) {
    for (; i + 32 <= count; i += 32) {
      prefetch(from + i + kPrefetchBytes / sizeof(T), 32);
      if constexpr (std::is_same_v<T, Half>) {
        widen_chunk<32>(from + i, to + i);
      } else {
        for (int j = 0; j < 32; ++j) to[i + j] = widen(from[i + j]);
      }
    }
  }
  for (; i < count; ++i) to[i] = widen(from[i * stride]);
}

template <class T>
void store_run(const Compute<T>* __restrict from, int count, T* __restrict to, int64_t stride) {
  int i = 0;
  if (stride == 1) {
    for (; i + 32 <= count; i += 32) {
      if constexpr (std::is_same_v<T, BFloat16>) {
        for (int j = 0; j < 32; ++j) to[i + j].bits = narrow<T>(from[i + j]).bits;
      } else {
        narrow_chunk<32>(from + i, to + i);
      }
    }
  }
  for (; i < count; ++i) to[i * stride] = narrow<T>(from[i]);
}

// Calls visit(T*) with the run's first element. F is its compute type.
template <class F, class Visitor>
EXACT_INLINE void visit_run(Strided run, Visitor visit) {
  if constexpr (std::is_same_v<F, float>) {
    if (run.dtype == DType::float16) return visit(reinterpret_cast<Half*>(run.data));
    if (run.dtype == DType::bfloat16) return visit(reinterpret_cast<BFloat16*>(run.data));
  }
  visit(reinterpret_cast<F*>(run.data));
}

template <class F>
void convert_run(Strided run, int count, F* to) {
  visit_run<F>(run, [&](const auto* from) { convert_run(from, run.stride, count, to); });
}

// In place if it can be, and else in `buffer`.
template <class F>
EXACT_INLINE const F* read_run(Strided run, int count, F* buffer) {
  if (run.dtype == kDTypeOf<F> && run.stride == 1) return reinterpret_cast<const F*>(run.data);
  convert_run(run, count, buffer);
  return buffer;
}

template <class F>
void store_run(const F* from, int count, Strided run) {
  visit_run<F>(run, [&](auto* to) { store_run(from, count, to, run.stride); });
}

// Keeps every bit.
inline void copy_run(Strided from, Strided to, int count) {
  const int size = size_of(from.dtype);
  if (from.data == to.data) return;
  if (from.stride == 1 && to.stride == 1) return void(memcpy(to.data, from.data, count * size));
  visit_float(from.dtype, [&](auto stored) {
    using T = decltype(stored);
    for (int i = 0; i < count; ++i)
      reinterpret_cast<T*>(to.data)[i * to.stride] =
          reinterpret_cast<T*>(from.data)[i * from.stride];
  });
}
