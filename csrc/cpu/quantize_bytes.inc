// The quick path of quantize, from float32 to codes of one byte.
//
// The rounded quotient q has the real one's code, unless it is a midpoint of the grid and inexact.
// Its residual x - q s is then a multiple of 2^-41 |s| or so, and cannot underflow for a scale
// above 2^-80. The vectors are explicit, as GCC's own take twice the instructions. AVX-512 runs the
// same 256-bit code.

using Floats = __m256;
using Codes = __v8si;

EXACT_INLINE Floats all(float value) { return _mm256_set1_ps(value); }
EXACT_INLINE Floats magnitude(Floats x) { return _mm256_andnot_ps(all(-0.0f), x); }

// Only the low byte of a code counts.
struct Placed {
  Codes codes;
  Floats may_be_midpoint;
};

template <class Integer>
EXACT_INLINE Placed place(IntegerGrid<Integer>, Floats q, Floats zero_point, Bounds<float> bounds) {
  q = _mm256_and_ps(q, _mm256_cmp_ps(q, q, _CMP_ORD_Q));
  q = _mm256_min_ps(_mm256_max_ps(q, bounds.least - zero_point), bounds.most - zero_point);
  const Floats biased = q + kRoundingBias<float>;
  const Floats distance = magnitude(q - (biased - kRoundingBias<float>));
  return {Codes(biased + zero_point), _mm256_cmp_ps(distance, all(0.5f), _CMP_EQ_OQ)};
}

// As Float8Grid::code. The sum holds the binade in its exponent, and the steps in its last bits.
template <int kFractionBits>
EXACT_INLINE Placed place(Float8Grid<kFractionBits>, Floats q, Floats, Bounds<float> bounds) {
  constexpr int kShift = 23 - kFractionBits, kLeastField = 129 - (1 << (6 - kFractionBits));
  const Floats clamped = _mm256_min_ps(all(bounds.most), _mm256_max_ps(q, all(bounds.least)));
  const Floats size = magnitude(clamped);
  const Codes binade = Codes(_mm256_max_ps(size, all(power_of_two<float>(kLeastField - 127))));
  const Codes sum = Codes(size + Floats((binade & 0x7f800000) + (kShift << 23)));
  const Codes unsigned_codes = (sum >> kShift) + (sum - ((kLeastField + kShift) << kFractionBits));
  const Codes codes = unsigned_codes | (Codes(clamped) >> 24 & 0x80);
  const Floats is_nan = _mm256_cmp_ps(q, q, _CMP_UNORD_Q);
  return {Codes(_mm256_blendv_ps(Floats(codes), Floats(Codes{} + 0x7f), is_nan)),
          Floats((Codes(q) & ((1 << (kShift - 1)) - 1)) == 0)};
}

// Returns whether the chunk's codes are all right. `scales` and `zero_points` have one element
// unless they vary.
template <class Grid, int kVarying>
EXACT_INLINE bool try_bytes(const float* xs, const float* scales, const float* zero_points,
                            Bounds<float> bounds, uint8_t* codes) {
  Floats doubts = all(0), least_scale = all(1);
  EXACT_KEEP_LOOP
  for (int first = 0; first < kChunk; first += 32) {
    __m256i parts[4];
    EXACT_UNROLL
    for (int k = 0; k < 4; ++k) {
      const int i = first + 8 * k;
      const Floats x = _mm256_loadu_ps(xs + i);
      const Floats s = kVarying > 1 ? _mm256_loadu_ps(scales + i) : all(scales[0]);
      const Floats z = kVarying > 2 ? _mm256_loadu_ps(zero_points + i) : all(zero_points[0]);
      const Floats q = x / s;
      const Placed placed = place(Grid{}, q, z, bounds);
      const Floats is_inexact = _mm256_cmp_ps(_mm256_fnmadd_ps(q, s, x), all(0), _CMP_NEQ_OQ);
      doubts = _mm256_or_ps(doubts, _mm256_and_ps(placed.may_be_midpoint, is_inexact));
      if constexpr (kVarying > 1) least_scale = _mm256_min_ps(magnitude(s), least_scale);
      parts[k] = __m256i(placed.codes & 0xff);
    }
    const __m256i packed = _mm256_packus_epi16(_mm256_packus_epi32(parts[0], parts[1]),
                                               _mm256_packus_epi32(parts[2], parts[3]));
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes + first),
                        _mm256_permutevar8x32_epi32(packed, order));
  }
  if constexpr (kVarying <= 1) least_scale = magnitude(all(scales[0]));
  const Floats is_tiny = _mm256_cmp_ps(least_scale, all(0x1p-80f), _CMP_LT_OQ);
  return _mm256_movemask_ps(_mm256_or_ps(doubts, is_tiny)) == 0;
}
