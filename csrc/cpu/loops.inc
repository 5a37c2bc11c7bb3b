// The inner loops. Each isa_*.cpp includes this file in a namespace of its own, after a target
// pragma and after every header: so no shared inline function is ever compiled for a wider set.

namespace {

#include "chunk.inc"
#include "staging.inc"

template <class Op, class C, class Value, size_t... K>
__attribute__((noinline)) void mend_chunk(const C* const* x, Value* results,
                                          std::index_sequence<K...>) {
  for (int i = 0; i < kChunk; ++i) results[i] = evaluate<Op>(x[K][i]...);
}

template <class Op, class C, class Value, size_t... K>
EXACT_INLINE void evaluate_chunk(const C* const* x, Value* results,
                                 std::index_sequence<K...> each) {
  using Flag = std::conditional_t<sizeof(C) == 8, int64_t, int32_t>;  // as wide as a lane
  alignas(kCacheLine) Flag holds[kChunk];
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) {
    auto quick = Op::quick(x[K][i]...);
    results[i] = quick.value;
    holds[i] = quick.holds ? -1 : 0;
  }
  if constexpr (Op::kHasSlowPath) {
    if (__builtin_expect(!all_set(holds), 0)) mend_chunk<Op>(x, results, each);
  }
}

// A chunk is stored only once it is complete, so `out` may be an input.
template <class Op>
void run_block(const Block& shared_block) {
  using T = typename Op::Operand;
  using R = typename Op::Result;
  using C = Compute<T>;
  const Block block = shared_block;  // a copy, which the stores cannot alias
  alignas(kCacheLine) C local[Op::kArity][kChunk];
  alignas(kCacheLine) Compute<R> results[kChunk];

  for (int64_t r = 0; r < block.rows; ++r) {
    const char* rows[Op::kArity];
#pragma GCC unroll 4
    for (int k = 0; k < Op::kArity; ++k) {
      rows[k] = block.inputs[k].data + r * block.inputs[k].row_bytes;
      if (block.inputs[k].kind != Source::scalar) continue;
      const C value = *reinterpret_cast<const C*>(rows[k]);
#pragma omp simd
      for (int i = 0; i < kChunk; ++i) local[k][i] = value;
    }
    R* out = reinterpret_cast<R*>(block.out + r * block.out_row_bytes);
    const bool streaming = block.streaming && can_stream(out);

    for (int64_t column = 0; column < block.columns; column += kChunk) {
      const C* x[Op::kArity];
#pragma GCC unroll 4
      for (int k = 0; k < Op::kArity; ++k) {
        x[k] = local[k];
        if (block.inputs[k].kind == Source::stored) {
          const T* stored = reinterpret_cast<const T*>(rows[k]) + column;
          prefetch(stored + kPrefetchBytes / sizeof(T), kChunk);
          if constexpr (kIs16Bit<T>) {
            widen_chunk(stored, local[k]);
          } else {
            x[k] = stored;
          }
        } else if (block.inputs[k].kind == Source::widened) {
          x[k] = reinterpret_cast<const C*>(rows[k]) + column;
        }
      }
      evaluate_chunk<Op>(x, results, std::make_index_sequence<Op::kArity>());
      if (streaming) {
        stream_chunk(results, out + column);
      } else {
        narrow_chunk(results, out + column);
      }
    }
  }
  if (block.streaming) finish_streaming();
}

template <class C, class R>
void set_conversions(const Plan& plan, Kernel& kernel) {
  kernel.compute = kDTypeOf<C>;
  kernel.has_zero = has_zero<C>;
  for (int k = 0; k < plan.arity; ++k) {
    visit_dtype(plan.input(k).dtype, [&](auto from) {
      if constexpr (kCastExists<decltype(from), C>) kernel.gather[k] = gather<decltype(from), C>;
    });
  }
  visit_dtype(plan.out().dtype, [&](auto out) {
    using Out = decltype(out);
    if constexpr (kIsResultType<Out> && kCastExists<R, Out>) kernel.scatter = scatter<R, Out>;
  });
}

}  // namespace

Kernel find_kernel(const Plan& plan) {
  Kernel kernel{};
  visit_dtype(plan.result, [&](auto result) {
    using R = decltype(result);
    if constexpr (kIsResultType<R>) {
      visit_op<R>(plan.op, [&](auto op) {
        using Op = decltype(op);
        kernel.operand = kDTypeOf<typename Op::Operand>;
        kernel.run = run_block<Op>;
        set_conversions<Compute<typename Op::Operand>, R>(plan, kernel);
      });
    }
  });
  return kernel;
}
