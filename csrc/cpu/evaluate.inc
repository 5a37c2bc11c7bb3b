// An op on one chunk of N elements in the compute type.

// In place of a count of stored operands: every operand is read from its chunk.
inline constexpr int kAnyKinds = kMaxInputs + 1;

// Whether a lane's result holds, as 0 or -1. It is as wide as the lane.
template <class C>
using Flag = std::conditional_t<sizeof(C) == 8, int64_t, int32_t>;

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

// The base of an op that has evaluate(results, chunks...) in place of `quick`.
struct EvaluatesChunks {};

// Returns whether all results hold. Operands from kStored on are `scalars`, so that the compiler
// can do their part outside the loop.
template <class Op, int N, int kStored, class C, class Value, size_t... K>
EXACT_INLINE bool try_chunk(const C* const* x, const C* scalars, Value* results, Flag<C>* holds,
                            std::index_sequence<K...>) {
  if constexpr (std::is_base_of_v<EvaluatesChunks, Op>) {
    Op::evaluate(results, x[K]...);
  } else {
#pragma omp simd
    for (int i = 0; i < N; ++i) {
      auto quick = Op::quick((K < kStored ? x[K][i] : scalars[K])...);
      results[i] = quick.value;
      if constexpr (Op::kHasSlowPath) holds[i] = quick.holds ? -1 : 0;
    }
  }
  return !Op::kHasSlowPath || all_set<N>(holds);
}

// Redoes the lanes that do not hold: one by one, or with the rest of their vector if that is free.
template <class Op, int N, class C, class Value, size_t... K>
EXACT_INLINE void fix_up(const C* const* x, const Flag<C>* __restrict holds,
                         Value* __restrict results, std::index_sequence<K...>) {
  // Without hardware fma, the baseline's lanes are calls to the C library.
  constexpr bool kInVectors = Op::kSlowPathVectorises && EXACT_VECTOR_BITS >= 256;
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  for (int first = 0; first < N; first += kLanes) {
    if (all_set<kLanes>(holds + first)) continue;
    if constexpr (kInVectors) {
      alignas(kCacheLine) Value redone[kLanes];
#pragma omp simd
      for (int i = 0; i < kLanes; ++i) redone[i] = Op::slow((x[K] + first)[i]...);
#pragma omp simd
      for (int i = 0; i < kLanes; ++i) {
        const Value quick = results[first + i], slow = redone[i];
        results[first + i] = holds[first + i] ? quick : slow;
      }
    } else {
      for (int i = first; i < first + kLanes; ++i) {
        if (!holds[i]) results[i] = Op::slow(x[K][i]...);
      }
    }
  }
}
