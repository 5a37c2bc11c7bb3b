// Adam's inner loop.

namespace {

#include "chunk.inc"

// Elements to a round of the loop. With whole chunks, float32 sent its prefetches in bursts, and
// was 8% slower on Zen 3.
template <class T>
constexpr int kRound = kIs16Bit<T> ? kChunk : kCacheLine / sizeof(T);

// Memory sets the pace for these types, so they are stepped where they lie.
template <class F, bool Amsgrad>
EXACT_INLINE void step_line(const AdamScalars<F>& scalars, F* p, const F* g, F* m, F* v, F* max_v) {
#pragma omp simd
  for (int i = 0; i < kRound<F>; ++i) {
    auto next = Adam<F, Amsgrad>::step(scalars, p[i], g[i], m[i], v[i], Amsgrad ? max_v[i] : F(0));
    p[i] = narrow<F>(next.p);
    m[i] = narrow<F>(next.m);
    v[i] = narrow<F>(next.v);
    if constexpr (Amsgrad) max_v[i] = narrow<F>(next.max_v);
  }
}

// The roundings of a 16-bit type set the pace, so it goes stage by stage.
template <class T, bool Amsgrad>
EXACT_INLINE void step_16_bit_chunk(const AdamScalars<float>& scalars, T* const* stored) {
  constexpr int kOperands = adam_operands(Amsgrad);
  using Stages = Adam<T, Amsgrad>;
  alignas(kCacheLine) float x[kMaxAdamOperands][kChunk], d[kChunk];
  float *p = x[kParam], *g = x[kGrad], *m = x[kExpAvg], *v = x[kExpAvgSq], *max_v = x[kMaxExpAvgSq];
#pragma GCC unroll 5
  for (int k = 0; k < kOperands; ++k) widen_chunk<kChunk>(stored[k], x[k]);
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) {
    auto next = Stages::take_gradient(scalars, p[i], g[i], m[i], v[i], Amsgrad ? max_v[i] : 0);
    p[i] = next.p, m[i] = next.m, v[i] = next.v, max_v[i] = next.max_v;
  }
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) d[i] = Stages::deviation(v[i], max_v[i]);
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) d[i] = Stages::correct_bias(scalars, d[i]);
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) p[i] = Stages::descend(scalars, p[i], m[i], d[i]);
#pragma GCC unroll 5
  for (int k = 0; k < kOperands; ++k) {
    if (k != kGrad) narrow_chunk<kChunk>(x[k], stored[k]);
  }
}

// The compiler vectorises the loops only if it knows `decays_gradient`.
template <class T, bool Amsgrad, bool DecaysGradient>
void step_chunks(const AdamUpdate& update, char* const* data, int64_t count) {
  constexpr int kOperands = adam_operands(Amsgrad);
  // A copy, which the stores cannot alias.
  AdamScalars<Compute<T>> scalars = update.scalars_for<T>();
  scalars.decays_gradient = DecaysGradient;
  for (int64_t start = 0; start < count; start += kRound<T>) {
    T* x[kMaxAdamOperands] = {};
#pragma GCC unroll 5
    for (int k = 0; k < kOperands; ++k) {
      x[k] = reinterpret_cast<T*>(data[k]) + start;
      prefetch(x[k] + kPrefetchBytes / sizeof(T), kRound<T>);
    }
    if constexpr (kIs16Bit<T>) {
      step_16_bit_chunk<T, Amsgrad>(scalars, x);
    } else {
      step_line<T, Amsgrad>(scalars, x[kParam], x[kGrad], x[kExpAvg], x[kExpAvgSq],
                            x[kMaxExpAvgSq]);
    }
  }
}

template <class T, bool Amsgrad>
void step_elements(const AdamUpdate& update, char* const* data, int64_t count) {
  constexpr int kOperands = adam_operands(Amsgrad);
  AdamKernel* step = update.scalars_for<T>().decays_gradient ? step_chunks<T, Amsgrad, true>
                                                             : step_chunks<T, Amsgrad, false>;
  const int64_t whole = count / kChunk * kChunk;
  step(update, data, whole);
  if (whole == count) return;

  T tails[kMaxAdamOperands][kChunk] = {};
  char* padded[kMaxAdamOperands];
  const size_t offset = whole * sizeof(T), bytes = (count - whole) * sizeof(T);
  for (int k = 0; k < kOperands; ++k)
    padded[k] = static_cast<char*>(memcpy(tails[k], data[k] + offset, bytes));
  step(update, padded, kChunk);
  for (int k = 0; k < kOperands; ++k) {
    if (k != kGrad) memcpy(data[k] + offset, tails[k], bytes);
  }
}

}  // namespace

void run_adam(const AdamUpdate& update, char* const* data, int64_t count) {
  visit_dtype(update.dtype, [&](auto type) {
    using T = decltype(type);
    if constexpr (kIsFloat<T>)
      (update.amsgrad ? step_elements<T, true> : step_elements<T, false>)(update, data, count);
  });
}
