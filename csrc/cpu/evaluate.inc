// An op on one chunk of N elements in the compute type.

// In place of a count of stored operands: every operand is read from its chunk.
inline constexpr int kAnyKinds = kMaxInputs + 1;

// Whether every flag, which is 0 or -1, is set.
template <int N, class Flag>
EXACT_INLINE bool all_set(const Flag* flags) {
#if EXACT_VECTOR_BITS >= 256
  const Vector* vectors = reinterpret_cast<const Vector*>(flags);
  Vector all = vectors[0];
#pragma GCC unroll 16
  for (size_t i = 1; i < N * sizeof(Flag) / sizeof(all); ++i) all &= vectors[i];
#if EXACT_VECTOR_BITS == 512
  return _mm512_movepi8_mask(__m512i(all)) == ~0ull;
#else
  return _mm256_movemask_epi8(__m256i(all)) == -1;
#endif
#else
  Flag all = -1;
#pragma omp simd reduction(& : all)
  for (int i = 0; i < N; ++i) all &= flags[i];
  return all != 0;
#endif
}

// Returns whether all results hold. Operands from kStored on are `scalars`, so that the compiler
// can do their part outside the loop.
template <class Op, int N, int kStored, class C, class Value, size_t... K>
EXACT_INLINE bool try_chunk(const C* const* x, const C* scalars, Value* results,
                            std::index_sequence<K...>) {
  using Flag = std::conditional_t<sizeof(C) == 8, int64_t, int32_t>;  // as wide as a lane
  alignas(kCacheLine) Flag holds[N];
#pragma omp simd
  for (int i = 0; i < N; ++i) {
    auto quick = Op::quick((K < kStored ? x[K][i] : scalars[K])...);
    results[i] = quick.value;
    holds[i] = quick.holds ? -1 : 0;
  }
  return !Op::kHasSlowPath || all_set<N>(holds);
}

// For a chunk on which try_chunk has failed.
template <class Op, int N, class C, class Value, size_t... K>
EXACT_INLINE void mend_chunk(const C* const* x, Value* results,
                             [[maybe_unused]] std::index_sequence<K...> each) {
  using Next = typename Op::Fallback;
  if constexpr (std::is_void_v<Next>) {
    for (int i = 0; i < N; ++i) results[i] = evaluate<Op>(x[K][i]...);
  } else if (!try_chunk<Next, N, kAnyKinds, C>(x, nullptr, results, each)) {
    mend_chunk<Next, N>(x, results, each);
  }
}
