// The inner loop of quantize.

namespace {

#include "chunk.inc"
#if EXACT_VECTOR_BITS >= 256
#include "quantize_bytes.inc"
#endif

// x is stored as T. The first kVarying inputs may vary along a row, and the others are scalars.
template <class Grid, class T, class F, int kVarying>
class QuantizeRow {
  using Code = typename Grid::Code;

 public:
  static EXACT_INLINE void run(const Block& block, int64_t r) {
    const auto row = [&](int k) { return block.inputs[k].data + r * block.inputs[k].row_bytes; };
    const auto is_scalar = [&](int k) {
      return k >= kVarying || block.inputs[k].kind == Source::scalar;
    };
    const Bounds<F> bounds{F(block.settings[0]), F(block.settings[1])};
    alignas(kCacheLine) F xs[kChunk], scales[kChunk], zero_points[kChunk];
    const F* x = reinterpret_cast<const F*>(row(Quantize::kX));
    const F* scale = reinterpret_cast<const F*>(row(Quantize::kScale));
    const int64_t* zero_point = reinterpret_cast<const int64_t*>(row(Quantize::kZeroPoint));
    const F one_scale = scale[0], one_zero_point = F(zero_point[0]);
    if (is_scalar(Quantize::kX)) std::fill_n(xs, kChunk, x[0]);
    if (kVarying > 1 && is_scalar(Quantize::kScale)) std::fill_n(scales, kChunk, one_scale);
    Code* out = reinterpret_cast<Code*>(block.out + r * block.out_row_bytes);

    for (int64_t column = 0; column < block.columns; column += kChunk) {
      const F* a = is_scalar(Quantize::kX) ? xs : x + column;
      if (block.inputs[Quantize::kX].kind == Source::stored) {
        const T* stored = reinterpret_cast<const T*>(x) + column;
        prefetch(stored + kPrefetchBytes / sizeof(T), kChunk);
        if constexpr (kIs16Bit<T>) widen_in_order(stored, xs), a = xs;
      }
      const F* s = is_scalar(Quantize::kScale) ? scales : scale + column;
      const int64_t* z = kVarying > 2 ? zero_point + column : zero_point;
      const bool is_quick = convert_zero_points(z, zero_points);
      // A chunk is stored only once it is complete, so `out` may share x's memory.
      alignas(kCacheLine) Code codes[kChunk];
      round_chunk(a, kVarying > 1 ? s : &one_scale, kVarying > 2 ? zero_points : &one_zero_point,
                  bounds, codes);
      if constexpr (Grid::kTakesZeroPoint) {
        for (int i = 0; __builtin_expect(!is_quick, 0) && i < kChunk; ++i) {
          const int64_t own = z[kVarying > 2 ? i : 0];
          if (!is_small(own))
            codes[i] = Code(Grid::slow_code(a[i], kVarying > 1 ? s[i] : one_scale, own, bounds));
        }
      }
      narrow_chunk<kChunk>(codes, out + column);
    }
  }

 private:
  static EXACT_INLINE void round_chunk(const F* x, const F* scale, const F* zero_point,
                                       Bounds<F> bounds, Code* codes) {
#if EXACT_VECTOR_BITS >= 256
    if constexpr (sizeof(F) == 4 && sizeof(Code) == 1) {
      if (__builtin_expect(try_bytes<Grid, kVarying>(x, scale, zero_point, bounds, codes), 1))
        return;
    }
#endif
    const F one_scale = scale[0], one_zero_point = zero_point[0];
#pragma omp simd
    for (int i = 0; i < kChunk; ++i) {
      codes[i] =
          Code(Grid::code(Grid::place(x[i], kVarying > 1 ? scale[i] : one_scale,
                                      kVarying > 2 ? zero_point[i] : one_zero_point, bounds)));
    }
  }

  static EXACT_INLINE void widen_in_order(const T* from, F* to) {
    if constexpr (std::is_same_v<T, BFloat16>) {
#pragma omp simd
      for (int i = 0; i < kChunk; ++i) to[i] = widen(BFloat16{from[i].bits});
    } else {
      widen_chunk<kChunk>(from, to);
    }
  }

  static EXACT_INLINE bool is_small(int64_t zero_point) {
    constexpr uint64_t kLimit = uint64_t(Grid::template kLargestZeroPoint<F>);
    return (uint64_t(zero_point) + kLimit) / (2 * kLimit) == 0;
  }

  // Returns whether all are small.
  static EXACT_INLINE bool convert_zero_points(const int64_t* from, F* to) {
    if constexpr (!Grid::kTakesZeroPoint) {
      return true;
    } else if constexpr (kVarying <= 2) {
      return is_small(from[0]);
    } else {
      constexpr uint64_t kLimit = uint64_t(Grid::template kLargestZeroPoint<F>);
      using Bits = typename Format<F>::Bits;
      uint64_t all = 0;
#pragma omp simd reduction(| : all)
      for (int i = 0; i < kChunk; ++i) {
        all |= uint64_t(from[i]) + kLimit;
        to[i] = bit_cast<F>(Bits(bits_of(kRoundingBias<F>) + Bits(from[i]))) - kRoundingBias<F>;
      }
      return all < 2 * kLimit;
    }
  }
};

template <class Grid, class T, class F, int kVarying>
__attribute__((noinline)) void quantize_rows(const Block& shared_block) {
  const Block block = shared_block;  // a copy, which the stores cannot alias
  for (int64_t r = 0; r < block.rows; ++r) QuantizeRow<Grid, T, F, kVarying>::run(block, r);
}

template <class Grid, class T, class F>
void quantize_block(const Block& block) {
  if constexpr (Grid::kTakesZeroPoint) {
    if (block.inputs[Quantize::kZeroPoint].kind != Source::scalar)
      return quantize_rows<Grid, T, F, 3>(block);
  }
  if (block.inputs[Quantize::kScale].kind != Source::scalar)
    return quantize_rows<Grid, T, F, 2>(block);
  quantize_rows<Grid, T, F, 1>(block);
}

template <class Family, class R>
Kernel find_kernel(const Plan& plan) {
  Kernel kernel{};
  Family::template visit<R>(plan.kernel, [&](auto grid) {
    const auto use = [&](auto stored) {
      using T = decltype(stored);
      constexpr DType kCompute = kDTypeOf<Compute<T>>;
      kernel = {quantize_block<decltype(grid), T, Compute<T>>,
                {kDTypeOf<T>, kCompute, DType::int64},
                {kCompute, kCompute, DType::int64},
                false};
    };
    if constexpr (Quantize::kFitsFloat32<R>) {
      const DType x = plan.input(Quantize::kX).dtype;
      if (!plan.in_float64)
        return x == DType::float16    ? use(Half{})
               : x == DType::bfloat16 ? use(BFloat16{})
                                      : use(float{});
    }
    use(double{});
  });
  return kernel;
}

}  // namespace
