// What lanes.inc needs of one register of doubles, beyond the operators that the compiler gives it.

inline constexpr int kLanesInRegister = EXACT_VECTOR_BITS / 64;

using Doubles [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = double;
using Words [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = uint64_t;
using Flags = decltype(Doubles{} < Doubles{});
using UnalignedDoubles [[gnu::vector_size(EXACT_VECTOR_BITS / 8), gnu::aligned(8)]] = double;

// `larger` and `smaller` give their second operand if either is NaN. `store_if_alike` stores a as
// floats, and gives a bit for each lane where b would be another float.

#if EXACT_VECTOR_BITS == 512

// The masked forms spare GCC 12's headers a warning.
EXACT_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }
EXACT_INLINE Doubles root_of(Doubles a) { return _mm512_maskz_sqrt_pd(0xff, a); }
EXACT_INLINE Doubles larger(Doubles a, Doubles b) { return _mm512_maskz_max_pd(0xff, a, b); }
EXACT_INLINE Doubles smaller(Doubles a, Doubles b) { return _mm512_maskz_min_pd(0xff, a, b); }
EXACT_INLINE bool has_flag(Flags flags) { return _mm512_movepi64_mask(__m512i(flags)); }
EXACT_INLINE Doubles widened(const float* from) {
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
}
EXACT_INLINE Doubles entries(const double (&table)[16], Words index) {
  return _mm512_permutex2var_pd(_mm512_loadu_pd(table), __m512i(index), _mm512_loadu_pd(table + 8));
}
EXACT_INLINE uint64_t store_if_alike(Doubles a, Doubles b, float* to) {
  const __m256 first = _mm512_maskz_cvtpd_ps(0xff, a);
  _mm256_storeu_ps(to, first);
  return _mm256_cmp_ps_mask(first, _mm512_maskz_cvtpd_ps(0xff, b), _CMP_NEQ_OQ);
}

#elif EXACT_VECTOR_BITS == 256

EXACT_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }
EXACT_INLINE Doubles root_of(Doubles a) { return _mm256_sqrt_pd(a); }
EXACT_INLINE Doubles larger(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
EXACT_INLINE Doubles smaller(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
EXACT_INLINE bool has_flag(Flags flags) { return _mm256_movemask_pd(Doubles(flags)); }
EXACT_INLINE Doubles widened(const float* from) { return _mm256_cvtps_pd(_mm_loadu_ps(from)); }
EXACT_INLINE Doubles entries(const double (&table)[16], Words index) {
  index &= 15;
  return Doubles{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}
EXACT_INLINE uint64_t store_if_alike(Doubles a, Doubles b, float* to) {
  const __m128 first = _mm256_cvtpd_ps(a);
  _mm_storeu_ps(to, first);
  return _mm_movemask_ps(_mm_cmp_ps(first, _mm256_cvtpd_ps(b), _CMP_NEQ_OQ));
}

#else

EXACT_INLINE Doubles fused(Doubles a, Doubles b, Doubles c) {
  return Doubles{std::fma(a[0], b[0], c[0]), std::fma(a[1], b[1], c[1])};
}
EXACT_INLINE Doubles root_of(Doubles a) { return Doubles{std::sqrt(a[0]), std::sqrt(a[1])}; }
EXACT_INLINE Doubles larger(Doubles a, Doubles b) { return a > b ? a : b; }
EXACT_INLINE Doubles smaller(Doubles a, Doubles b) { return a < b ? a : b; }
EXACT_INLINE bool has_flag(Flags flags) { return flags[0] | flags[1]; }
EXACT_INLINE Doubles widened(const float* from) { return Doubles{from[0], from[1]}; }
EXACT_INLINE Doubles entries(const double (&table)[16], Words index) {
  return Doubles{table[index[0] % 16], table[index[1] % 16]};
}
EXACT_INLINE uint64_t store_if_alike(Doubles a, Doubles b, float* to) {
  to[0] = float(a[0]), to[1] = float(a[1]);
  return std::islessgreater(to[0], float(b[0])) | std::islessgreater(to[1], float(b[1])) << 1;
}

#endif
