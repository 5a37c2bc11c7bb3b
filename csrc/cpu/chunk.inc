// Loads and stores of a chunk of N elements. Intrinsics stand only where the compiler finds no good
// instructions itself: float16 conversions and non-temporal stores.
//
// A widened chunk of bfloat16 has its even elements first and then its odd ones, which takes no
// shuffle either way.

template <int N, class T>
EXACT_INLINE void widen_chunk(const T* from, Compute<T>* to) {
#pragma omp simd
  for (int i = 0; i < N; ++i) to[i] = widen(from[i]);
}

using Vector [[gnu::vector_size(EXACT_VECTOR_BITS / 8), gnu::may_alias, gnu::aligned(1)]] = char;

template <int N, class T>
EXACT_INLINE void narrow_chunk(const Compute<T>* from, T* to) {
  if constexpr (std::is_integral_v<T>) {
    // As a loop, GCC would make this copy a slow `rep movs`.
#pragma GCC unroll 32
    for (size_t i = 0; i < N * sizeof(T) / sizeof(Vector); ++i)
      reinterpret_cast<Vector*>(to)[i] = reinterpret_cast<const Vector*>(from)[i];
  } else {
#pragma omp simd
    for (int i = 0; i < N; ++i) {
      if constexpr (kIs16Bit<T>) {
        to[i].bits = narrow<T>(from[i]).bits;  // GCC does not vectorise the assignment of a struct
      } else {
        to[i] = narrow<T>(from[i]);
      }
    }
  }
}

using Pair [[gnu::may_alias, gnu::aligned(2)]] = uint32_t;

template <int N>
EXACT_INLINE void widen_chunk(const BFloat16* from, float* to) {
#pragma omp simd
  for (int i = 0; i < N / 2; ++i) {
    const uint32_t pair = reinterpret_cast<const Pair*>(from)[i];
    to[i] = bit_cast<float>(pair << 16);
    to[N / 2 + i] = bit_cast<float>(pair & 0xffff0000);
  }
}

template <int N>
EXACT_INLINE void narrow_chunk(const float* from, BFloat16* to) {
#pragma omp simd
  for (int i = 0; i < N / 2; ++i) {
    reinterpret_cast<Pair*>(to)[i] =
        round_upper_half(from[i]) >> 16 | (round_upper_half(from[N / 2 + i]) & 0xffff0000);
  }
}

template <int N, class C>
EXACT_INLINE void order_as_bfloat16(const C* from, C* to) {
#pragma omp simd
  for (int i = 0; i < N / 2; ++i) to[i] = from[2 * i], to[N / 2 + i] = from[2 * i + 1];
}

#if EXACT_VECTOR_BITS == 512

template <int N>
EXACT_INLINE void widen_chunk(const Half* from, float* to) {
  for (int i = 0; i < N; i += 16) {
    _mm512_storeu_ps(to + i, _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_epi16(from + i)));
  }
}

template <int N>
EXACT_INLINE void narrow_chunk(const float* from, Half* to) {
  for (int i = 0; i < N; i += 16) {
    const __m512 x = _mm512_loadu_ps(from + i);
    const __mmask16 is_number = _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q);
    _mm256_storeu_epi16(to + i, _mm512_mask_cvtps_ph(_mm256_set1_epi16(0x7fff), is_number, x,
                                                     _MM_FROUND_TO_NEAREST_INT));
  }
}

#elif EXACT_VECTOR_BITS == 256

template <int N>
EXACT_INLINE void widen_chunk(const Half* from, float* to) {
  for (int i = 0; i < N; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
}

template <int N>
EXACT_INLINE void narrow_chunk(const float* from, Half* to) {
  const auto round = [](const float* values) {
    const __m256 x = _mm256_loadu_ps(values);
    const __m256 is_nan = _mm256_cmp_ps(x, x, _CMP_UNORD_Q);
    const __m256 one_nan = _mm256_blendv_ps(x, _mm256_set1_ps(the_nan<float>()), is_nan);
    return _mm256_cvtps_ph(one_nan, _MM_FROUND_TO_NEAREST_INT);
  };
  for (int i = 0; i < N; i += 16) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_set_m128i(round(from + i + 8), round(from + i)));
  }
}

#endif

template <class T>
EXACT_INLINE void prefetch(const T* first, int64_t count) {
  for (int64_t i = 0; i < count; i += kCacheLine / sizeof(T)) __builtin_prefetch(first + i);
}

template <class T>
EXACT_INLINE bool can_stream(const T* to) {
  return EXACT_VECTOR_BITS >= 256 && uintptr_t(to) % kCacheLine == 0;
}

template <int N, class T>
EXACT_INLINE void stream_chunk([[maybe_unused]] const Compute<T>* from, [[maybe_unused]] T* to) {
#if EXACT_VECTOR_BITS >= 256
  alignas(kCacheLine) T narrowed[N];
  narrow_chunk<N>(from, narrowed);
  for (size_t i = 0; i < N * sizeof(T) / sizeof(__m256i); ++i) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i,
                        reinterpret_cast<const __m256i*>(narrowed)[i]);
  }
#endif
}

inline void finish_streaming() {
#if EXACT_VECTOR_BITS >= 256
  _mm_sfence();
#endif
}
