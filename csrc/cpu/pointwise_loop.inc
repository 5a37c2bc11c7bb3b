// The inner loops of the pointwise families.

namespace {

#include "chunk.inc"
#include "evaluate.inc"

// The first kStored operands are stored and the rest are scalars, unless it is kAnyKinds.
template <class Op, int kStored>
class Row {
  using T = typename Op::Operand;
  using R = typename Op::Result;
  using C = Compute<T>;
  static constexpr int N =
      kStored != kAnyKinds && kIsFloat<R> ? kBytesInRegisters / sizeof(C) : kChunk;
  static constexpr auto kEach = std::make_index_sequence<Op::kArity>();

 public:
  static EXACT_INLINE void run(const Block& block, int64_t r) {
    const char* inputs[Op::kArity];
    C scalars[Op::kArity] = {};
    alignas(kCacheLine) C chunks[Op::kArity][N];
#pragma GCC unroll 4
    for (int k = 0; k < Op::kArity; ++k) {
      inputs[k] = block.inputs[k].data + r * block.inputs[k].row_bytes;
      if (kind(block, k) != Source::scalar) continue;
      scalars[k] = *reinterpret_cast<const C*>(inputs[k]);
#pragma omp simd
      for (int i = 0; i < N; ++i) chunks[k][i] = scalars[k];
    }
    R* out = reinterpret_cast<R*>(block.out + r * block.out_row_bytes);
    const bool streaming = block.streaming && can_stream(out);
    for (int64_t column = 0; column < block.columns; column += N) {
      const C* x[Op::kArity];
#pragma GCC unroll 4
      for (int k = 0; k < Op::kArity; ++k)
        x[k] = load(kind(block, k), inputs[k], column, chunks[k]);
      // A chunk is stored only once it is complete, so `out` may be an input.
      alignas(kCacheLine) Compute<R> results[N];
      alignas(kCacheLine) Flag<C> holds[N];
      if (__builtin_expect(try_chunk<Op, N, kStored>(x, scalars, results, holds, kEach), 1)) {
        store(results, out + column, streaming);
      } else if constexpr (Op::kHasSlowPath) {
        // Copies, so that the quick path's own can stay in registers.
        Miss miss;
#pragma omp simd
        for (int i = 0; i < N; ++i) miss.results[i] = results[i], miss.holds[i] = holds[i];
        fix_up_and_store(x, miss, out + column, streaming);
      }
    }
  }

 private:
  struct alignas(kCacheLine) Miss {
    Compute<R> results[N];
    Flag<C> holds[N];
  };

  static EXACT_INLINE Source::Kind kind(const Block& block, int k) {
    if constexpr (kStored == kAnyKinds) return block.inputs[k].kind;
    return k < kStored ? Source::stored : Source::scalar;
  }

  // Returns the chunk where it lies, or else in `chunk`, which a scalar has filled already.
  static EXACT_INLINE const C* load(Source::Kind kind, const char* row, int64_t column, C* chunk) {
    if (kind == Source::stored) {
      const T* stored = reinterpret_cast<const T*>(row) + column;
      prefetch(stored + kPrefetchBytes / sizeof(T), N);
      if constexpr (!kIs16Bit<T>) return stored;
      widen_chunk<N>(stored, chunk);
    } else if (kind == Source::widened) {
      const C* widened = reinterpret_cast<const C*>(row) + column;
      if constexpr (!std::is_same_v<T, BFloat16>) return widened;
      order_as_bfloat16<N>(widened, chunk);
    }
    return chunk;
  }

  static EXACT_RARE void fix_up_and_store(const C* const* x, Miss& miss, R* out, bool streaming) {
    fix_up<Op, N>(x, miss.holds, miss.results, kEach);
    store(miss.results, out, streaming);
  }

  static EXACT_INLINE void store(const Compute<R>* results, R* out, bool streaming) {
    alignas(kCacheLine) [[maybe_unused]] Compute<R> ordered[N];
    if constexpr (std::is_same_v<R, BFloat16> && !std::is_same_v<T, BFloat16>) {
      order_as_bfloat16<N>(results, ordered);
      results = ordered;
    }
    __builtin_expect(streaming, 0) ? stream_chunk<N>(results, out) : narrow_chunk<N>(results, out);
  }
};

template <class Op, int kStored>
__attribute__((noinline)) void run_rows(const Block& shared_block) {
  const Block block = shared_block;  // a copy, which the stores cannot alias
  for (int64_t r = 0; r < block.rows; ++r) Row<Op, kStored>::run(block, r);
}

template <class Op>
void run_block(const Block& block) {
  const auto stores_only_first = [&](int count) {
    for (int k = 0; k < Op::kArity; ++k) {
      if (block.inputs[k].kind != (k < count ? Source::stored : Source::scalar)) return false;
    }
    return true;
  };
  if constexpr (Op::kIsCheap) {
    constexpr int kTensors = Op::kArity - Op::kNumbers;
    if (stores_only_first(kTensors)) return run_rows<Op, kTensors>(block);
    if constexpr (Op::kArity < kMaxInputs) {
      if (stores_only_first(Op::kArity)) return run_rows<Op, Op::kArity>(block);
    }
  }
  run_rows<Op, kAnyKinds>(block);
}

// A family may specialise this, for ops that have loops of their own.
template <class Op, class = void>
struct Loop {
  static constexpr auto run = run_block<Op>;
};

template <class Family, class R>
Kernel find_kernel(const Plan& plan) {
  Kernel kernel{};
  Family::template visit<R>(plan.kernel, [&](auto op) {
    using Op = decltype(op);
    kernel.run = Loop<Op>::run;
    kernel.divides_integers = Op::kDividesIntegers;
    std::fill_n(kernel.operand, Op::kArity, kDTypeOf<typename Op::Operand>);
    std::fill_n(kernel.compute, Op::kArity, kDTypeOf<Compute<typename Op::Operand>>);
  });
  return kernel;
}

}  // namespace
