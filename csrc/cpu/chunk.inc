// Loads and stores of one chunk. Intrinsics stand only where the compiler finds no good
// instructions itself: 16-bit conversions and non-temporal stores.

template <class T>
EXACT_INLINE void widen_chunk(const T* from, Compute<T>* to) {
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) to[i] = widen(from[i]);
}

template <class T>
EXACT_INLINE void narrow_chunk(const Compute<T>* from, T* to) {
  // GCC does not vectorise the assignment of a struct.
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) {
    if constexpr (kIs16Bit<T>) {
      to[i].bits = narrow<T>(from[i]).bits;
    } else {
      to[i] = narrow<T>(from[i]);
    }
  }
}

#if EXACT_VECTOR_BITS == 512

EXACT_INLINE void widen_chunk(const Half* from, float* to) {
  for (int i = 0; i < kChunk; i += 16) {
    _mm512_storeu_ps(to + i, _mm512_maskz_cvtph_ps(0xffff, _mm256_loadu_epi16(from + i)));
  }
}

EXACT_INLINE void narrow_chunk(const float* from, Half* to) {
  for (int i = 0; i < kChunk; i += 16) {
    const __m512 x = _mm512_loadu_ps(from + i);
    const __mmask16 is_number = _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q);
    _mm256_storeu_epi16(to + i, _mm512_mask_cvtps_ph(_mm256_set1_epi16(0x7fff), is_number, x,
                                                     _MM_FROUND_TO_NEAREST_INT));
  }
}

#elif EXACT_VECTOR_BITS == 256

EXACT_INLINE void widen_chunk(const Half* from, float* to) {
  for (int i = 0; i < kChunk; i += 8) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
  }
}

EXACT_INLINE void narrow_chunk(const float* from, Half* to) {
  const auto round = [](const float* values) {
    const __m256 x = _mm256_loadu_ps(values);
    const __m256 is_nan = _mm256_cmp_ps(x, x, _CMP_UNORD_Q);
    const __m256 one_nan = _mm256_blendv_ps(x, _mm256_set1_ps(the_nan<float>()), is_nan);
    return _mm256_cvtps_ph(one_nan, _MM_FROUND_TO_NEAREST_INT);
  };
  for (int i = 0; i < kChunk; i += 16) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_set_m128i(round(from + i + 8), round(from + i)));
  }
}

EXACT_INLINE void widen_chunk(const BFloat16* from, float* to) {
  for (int i = 0; i < kChunk; i += 8) {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
    _mm256_storeu_ps(to + i,
                     _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16)));
  }
}

// Rounds 16 values at once, on their upper and lower halves, if the chunk has no NaN.
EXACT_INLINE void narrow_chunk(const float* from, BFloat16* to) {
  __m256 nans = _mm256_setzero_ps();
  for (int i = 0; i < kChunk; i += 16) {
    nans = _mm256_or_ps(nans, _mm256_cmp_ps(_mm256_loadu_ps(from + i),
                                            _mm256_loadu_ps(from + i + 8), _CMP_UNORD_Q));
  }
  if (_mm256_movemask_ps(nans) != 0) return narrow_chunk<BFloat16>(from, to);
  const __m256i part = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  for (int i = 0; i < kChunk; i += 16) {
    const __m256i first = _mm256_shuffle_epi8(_mm256_castps_si256(_mm256_loadu_ps(from + i)), part);
    const __m256i second =
        _mm256_shuffle_epi8(_mm256_castps_si256(_mm256_loadu_ps(from + i + 8)), part);
    const __m256i lower = _mm256_unpacklo_epi64(first, second),
                  upper = _mm256_unpackhi_epi64(first, second);
    // The average's top bit is the carry of lower + 0x7fff + (upper & 1).
    const __m256i bias =
        _mm256_or_si256(_mm256_and_si256(upper, _mm256_set1_epi16(1)), _mm256_set1_epi16(0x7ffe));
    const __m256i rounded =
        _mm256_add_epi16(upper, _mm256_srli_epi16(_mm256_avg_epu16(lower, bias), 15));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_permute4x64_epi64(rounded, 0xd8));
  }
}

#endif

// Whether every flag, which is 0 or -1, is set.
template <class Flag>
EXACT_INLINE bool all_set(const Flag* flags) {
#if EXACT_VECTOR_BITS == 256
  const __m256i* vectors = reinterpret_cast<const __m256i*>(flags);
  __m256i all = vectors[0];
#pragma GCC unroll 16
  for (size_t i = 1; i < kChunk * sizeof(Flag) / sizeof(all); ++i) all &= vectors[i];
  return _mm256_movemask_epi8(all) == -1;
#else
  Flag all = -1;
#pragma omp simd reduction(& : all)
  for (int i = 0; i < kChunk; ++i) all &= flags[i];
  return all != 0;
#endif
}

inline constexpr int kCacheLine = 64;

template <class T>
EXACT_INLINE void prefetch(const T* first, int64_t count) {
  for (int64_t i = 0; i < count; i += kCacheLine / sizeof(T)) __builtin_prefetch(first + i);
}

template <class T>
EXACT_INLINE bool can_stream(const T* to) {
  return EXACT_VECTOR_BITS >= 256 && uintptr_t(to) % kCacheLine == 0;
}

template <class T>
EXACT_INLINE void stream_chunk([[maybe_unused]] const Compute<T>* from, [[maybe_unused]] T* to) {
#if EXACT_VECTOR_BITS >= 256
  alignas(kCacheLine) T narrowed[kChunk];
  narrow_chunk(from, narrowed);
  for (size_t i = 0; i < kChunk * sizeof(T) / sizeof(__m256i); ++i) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i,
                        reinterpret_cast<const __m256i*>(narrowed)[i]);
  }
#endif
}

EXACT_INLINE void finish_streaming() {
#if EXACT_VECTOR_BITS >= 256
  _mm_sfence();
#endif
}
