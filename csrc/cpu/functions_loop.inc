// The inner loops of the functions: on explicit vectors, or from a table for a 16-bit operand.

#include "pointwise_loop.inc"

namespace {

#include "registers.inc"

#define EXACT_EACH_PART EXACT_UNROLL for (int i = 0; i < kParts; ++i)

// clang-format off
namespace wide {
inline constexpr int kParts = EXACT_VECTOR_BITS >= 256 ? kInterleavedRegisters : 1;
#include "lanes.inc"
#include "../math/functions/functions.inc"
}  // namespace wide

// For the accurate path, where one lane in thousands needs it.
namespace single {
inline constexpr int kParts = 1;
#include "lanes.inc"
#include "../math/functions/functions.inc"
}  // namespace single
// clang-format on

#undef EXACT_EACH_PART

// A bit for each lane of a chunk.
using LaneSet = uint64_t;
static_assert(kChunk == 64);

// Rounds a chunk to float32, and returns the lanes that the estimate leaves open.
template <Name kName, class... C>
EXACT_RARE LaneSet estimate_chunk(float* results, const C*... x) {
  using Function = wide::Function<kName>;
  LaneSet open = 0;
  EXACT_KEEP_LOOP
  for (int first = 0; first < kChunk; first += wide::kLanes) {
    const wide::Real estimate = Function::estimate(wide::load(x + first)...);
    LaneSet own = 0;
    EXACT_UNROLL
    for (int i = 0; i < wide::kParts; ++i) {
      const Doubles part = estimate.parts[i];
      const int lane = i * kLanesInRegister;
      own |= store_if_alike(part * (1 - Function::kError), part * (1 + Function::kError),
                            results + first + lane)
             << lane;
    }
    open |= own << first;
  }
  return open;
}

template <Name kName, class... C>
EXACT_RARE Doubles accurate_register(const C*... x) {
  return single::rounded_to_odd(single::Function<kName>::accurate(single::load(x)...)).parts[0];
}

// A right float32 result is right in 16 bits too, unless it is a midpoint there.
template <class T>
EXACT_INLINE LaneSet midpoints(const float* results) {
  LaneSet found = 0;
  if constexpr (kIs16Bit<T>) {
    int count = 0;
#pragma omp simd reduction(+ : count)
    for (int i = 0; i < kChunk; ++i) count += ulps_to_midpoint<T>(results[i]) == 0;
    for (int i = 0; count != 0 && i < kChunk; ++i)
      found |= LaneSet(ulps_to_midpoint<T>(results[i]) == 0) << i;
  }
  return found;
}

template <Name kName, class T, class... C>
EXACT_INLINE void round_chunk(float* results, const C*... x) {
  LaneSet open = estimate_chunk<kName>(results, x...);
  open |= midpoints<T>(results);
  while (__builtin_expect(open != 0, 0)) {
    const int first = __builtin_ctzll(open) & -kLanesInRegister;
    const Doubles odd = accurate_register<kName>(x + first...);
    for (int i = 0; i < kLanesInRegister; ++i) {
      const LaneSet lane = LaneSet(1) << (first + i);
      if (open & lane) results[first + i] = round_for<T>(odd[i]);
      open &= ~lane;
    }
  }
}

template <class Op>
struct InVectors : Op, EvaluatesChunks {
  static constexpr bool kHasSlowPath = false;
  using T = typename Op::Result;

  template <class... C>
  static EXACT_INLINE void evaluate(float* results, const C*... x) {
    round_chunk<Op::kName, T>(results, x...);
  }

  // WholePower.
  static EXACT_INLINE void evaluate(float* results, const double* x, const double* n,
                                    const double* lowest_byte) {
    float bases[kChunk];
    double exponents[kChunk];
    for (int i = 0; i < kChunk; ++i)
      bases[i] = float(x[i]), exponents[i] = Op::exponent(n[i], lowest_byte[i]);
    round_chunk<Name::pow, T>(results, +bases, +exponents);
  }
};

// All 65536 results, worked out at the first call.
template <class T>
struct Table {
  uint16_t results[1 << 16];

  explicit Table(void (*run)(const Block&)) {
    std::iota(std::begin(results), std::end(results), 0);
    char* data = reinterpret_cast<char*>(results);
    run({1 << 16, 1, {{Source::stored, data, 0}}, data, 0, false, nullptr});
  }

  __attribute__((noinline)) void look_up(const Block& block) const {
    const Source& source = block.inputs[0];
    for (int64_t r = 0; r < block.rows; ++r) {
      const char* row = source.data + r * source.row_bytes;
      T* out = reinterpret_cast<T*>(block.out + r * block.out_row_bytes);
      const T* x = reinterpret_cast<const T*>(row);
      if (source.kind != Source::stored) {
        const float* widened = reinterpret_cast<const float*>(row);
        const int step = source.kind == Source::widened;
        for (int64_t i = 0; i < block.columns; ++i) out[i].bits = narrow<T>(widened[i * step]).bits;
        x = out;
      }
      look_up(x, out, block.columns, block.streaming && can_stream(out));
    }
  }

 private:
  EXACT_INLINE void look_up(const T* x, T* out, int64_t count, bool streaming) const {
    using Eight [[gnu::vector_size(16), gnu::may_alias, gnu::aligned(2)]] = uint16_t;
    for (const T* end = x + count; x != end; x += 8, out += 8) {
      __builtin_prefetch(x + kPrefetchBytes / sizeof(T));
      const Eight found{results[x[0].bits], results[x[1].bits], results[x[2].bits],
                        results[x[3].bits], results[x[4].bits], results[x[5].bits],
                        results[x[6].bits], results[x[7].bits]};
#if EXACT_VECTOR_BITS >= 256
      if (streaming) _mm_stream_si128(reinterpret_cast<__m128i*>(out), __m128i(found));
#endif
      if (!streaming) *reinterpret_cast<Eight*>(out) = found;
    }
  }
};

template <class Op>
struct Loop<Op, std::void_t<decltype(Op::kName)>> {
  static void run(const Block& block) {
    if constexpr (std::is_same_v<Op, Of16Bits<Op::kName, typename Op::Result>>) {
      using T = typename Op::Result;
      static const Table<T> table(run_block<InVectors<typename Unary<Op::kName>::template Op<T>>>);
      table.look_up(block);
    } else {
      run_block<InVectors<Op>>(block);
    }
  }
};

}  // namespace
