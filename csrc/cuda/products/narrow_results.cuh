// The same as wide_results.cuh, sooner, for 16-bit results of one dtype whose integers have 64
// bits. Those are below 0.48 M in size.
#pragma once

#include "wide_results.cuh"

namespace exact::cuda {

template <int Count>
struct NarrowResults {
  static constexpr int kSide = ResultTile::kSide;
  // The moduli go in pairs. Of an odd number, 256 goes alone, as its fraction has only 8 bits.
  static constexpr int kAlone = Count % 2;

  uint64_t units[Count], all = 1;  // each u, and M
  // Each u / M, rounded to 48 bits. A word has 16 of those for two moduli, the lowest first.
  uint32_t fractions[3][kMostNarrowModuli / 2] = {};
  uint32_t short_fractions[Count];
  float step, steps_in_one;  // M / 2^48, and a little over its reciprocal

  NarrowResults() {
    for (int m = 0; m < Count; ++m) all *= kModuli[m];
    for (int m = 0; m < Count; ++m) {
      const uint64_t others = all / kModuli[m],
                     inverse = inverse_of(others % kModuli[m], kModuli[m]);
      units[m] = others * inverse;
      const uint64_t fraction = ((inverse << 48) + kModuli[m] / 2) / kModuli[m];
      short_fractions[m] = fraction >> 28;
      for (int i = 0, place = m + kAlone; i < 3; ++i)
        fractions[i][place / 2] |= uint32_t(uint16_t(fraction >> 16 * i)) << place % 2 * 16;
    }
    step = all * 0x1p-48, steps_in_one = kBoundSlack / step;
  }

  // Returns a bit for each result that stays open.
  __device__ __forceinline__ uint32_t store(const ResultTile& tile) const {
    const uint32_t open = tile.job.first.out.dtype == DType::float16
                              ? store_quickly<Half>(tile)
                              : store_quickly<BFloat16>(tile);
    return open == 0 ? 0 : store_exactly(tile, open);
  }

 private:
  // The integer in steps of M / 2^48. The sum of residue times u / M wraps at 1, which takes off
  // the multiple of M. The fractions lose under 8 · 255 / 2 steps, and the two roundings 2^-23.
  __device__ __forceinline__ float in_steps(const uint2 (&residues)[Count], int j) const {
    uint32_t sums[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      sums[i] = i == 1 ? sums[0] >> 16 : 0;
#pragma unroll
      for (int pair = i < 2 ? kAlone : 0; 2 * pair < Count; ++pair) {
        const uint2 first = residues[max(2 * pair - kAlone, 0)];
        const uint2 second = residues[2 * pair + 1 - kAlone];
        const uint32_t pairs = __byte_perm(j < 4 ? first.x : first.y, j < 4 ? second.x : second.y,
                                           j % 4 < 2 ? 0x5140 : 0x7362);
        sums[i] = j % 2 == 0 ? __dp2a_lo(fractions[i][pair], pairs, sums[i])
                             : __dp2a_hi(fractions[i][pair], pairs, sums[i]);
      }
    }
    return fmaf(float(int((sums[2] << 16) + sums[1])), 0x1p16f, float(int(sums[0] & 0xffff)));
  }

  // From an interval in float32. Returns a bit for each result that this does not settle, which
  // includes all ties.
  template <class T>
  __device__ __forceinline__ uint32_t store_quickly(const ResultTile& tile) const {
    Product product = tile.job.first;
    product.advance(tile.job.loops[0], tile.index);
    const int first_row = tile.top + tile.position(0).row,
              column = tile.left + tile.position(0).column;
    const int count = min(8, int(product.columns) - column);
    if (count <= 0) return 0;
    const uint8_t* from = tile.residues.result(tile.index, 0, first_row, column);
    uint2 next[Count];
    RoundedLine next_line;
    const auto load_row = [&](int i) EXACT_LAMBDA {
      next_line = tile.lines[0][first_row + 16 * i];
#pragma unroll
      for (int m = 0; m < Count; ++m)
        next[m] = __ldcs(reinterpret_cast<const uint2*>(from + (m * kSide + 16 * i) * kSide));
    };
    load_row(0);
    RoundedLine columns[8];
    uint32_t extreme_columns = 0, open = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j)
      extreme_columns |= (columns[j] = tile.lines[1][column + j]).is_extreme << j;

    // Unrolled, this would outgrow the instruction cache.
#pragma unroll 1
    for (int i = 0, row = first_row; i < 4 && row < int(product.rows); ++i, row += 16) {
      const RoundedLine line = next_line;
      float values[8], lower[8], upper[8], biases[8] = {};
#pragma unroll
      for (int j = 0; j < 8; ++j) values[j] = in_steps(next, j);
      if (i < 3) load_row(i + 1);
      if (product.bias.data) {
        const T* bias = reinterpret_cast<const T*>(product.bias.at(row, column));
#pragma unroll
        for (int j = 0; j < 8; ++j, bias += product.bias.step_stride) {
          if (j < count) biases[j] = widen(*bias);
        }
      }
      const float lost = __fmul_ru(line.lost, steps_in_one);
      const float largest = line.largest * steps_in_one;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const RoundedLine other = columns[j];
        const float scale = line.unit * step * other.unit;
        // With a line of zeros all residues are zero, and the fractions lose nothing.
        float error = fminf(1024, 1024 * line.largest * other.largest);
        error = __fmaf_ru(lost, other.largest, __fmaf_ru(largest, other.lost, error));
        error = __fmaf_ru(fabsf(values[j]), 0x1p-22f, error);  // with the rounding of `step`
        lower[j] = __fmaf_rd(__fsub_rd(values[j], error), scale, biases[j]) + 0;  // never -0
        upper[j] = __fmaf_ru(__fadd_ru(values[j], error), scale, biases[j]);
      }
      const auto low = gpu::narrow_pack<T>(lower), high = gpu::narrow_pack<T>(upper);
      gpu::store_run(high, count, product.out, tile.job.out_alignment, row, column);
      uint32_t own = line.is_extreme ? 0xff : extreme_columns, different = own;
#pragma unroll
      for (int j = 0; j < 4; ++j) different |= low.words[j] ^ high.words[j];
      if (different == 0) continue;
#pragma unroll
      for (int j = 0; j < 8; ++j) own |= uint32_t(low.get(j).bits != high.get(j).bits) << j;
      open |= (own & ((1u << count) - 1)) << 8 * i;
    }
    return open;
  }

  // From the integers themselves. Returns a bit for each result that is still open.
  __device__ __noinline__ uint32_t store_exactly(ResultTile tile, uint32_t wanted) const {
    gpu::Work work = tile.job.work(tile.number);
    uint32_t open = 0;
#pragma unroll 1
    for (; wanted != 0; wanted &= wanted - 1) {
      const int bit = __ffs(wanted) - 1;
      const gpu::Position at = tile.position(bit);
      const uint32_t row = tile.top + at.row, column = tile.left + at.column;
      const RoundedLine a = tile.lines[0][row], b = tile.lines[1][column];
      Bounded sum[] = {estimate(integer(tile.residues.result(tile.index, 0, row, column)), a, b)};
      // Beside an element that is not finite, even an infinite bias settles nothing.
      work.product.hiding.in_a = !is_finite(a.lost + b.lost);
      open |= gpu::store_results(work, 0, at.row, at.column, sum) << bit;
    }
    return open;
  }

  // 64 bits hold it, so the sum may wrap. With 20 bits of each fraction, the quotient is off by
  // under 2^-9.
  __device__ __forceinline__ int64_t integer(const uint8_t* residues) const {
    uint64_t sum = 0;
    uint32_t quotient = 1 << 19;
#pragma unroll
    for (int m = 0; m < Count; ++m) {
      const uint32_t residue = residues[m * kSide * kSide];
      sum += residue * units[m], quotient += residue * short_fractions[m];
    }
    return sum - (quotient >> 20) * all;
  }

  static __device__ __forceinline__ Bounded estimate(int64_t integer, RoundedLine a,
                                                     RoundedLine b) {
    const double high = double(int(integer >> 32)) * 0x1p32, low = uint32_t(integer),
                 nearest = high + low;
    return estimate_of(nearest, nearest - high == low, a, b);
  }
};

}  // namespace exact::cuda
