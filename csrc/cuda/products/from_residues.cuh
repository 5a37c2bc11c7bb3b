// Turns the results' residues back into integers, and rounds those.
//
// With u the number below M that is 1 modulo one modulus and 0 modulo the others, the integer is
// the sum of residue times u, less the nearest multiple of M. It is below 0.48 M in size.
#pragma once

#include "../../gpu/products/results.h"
#include "to_residues.cuh"

namespace exact::cuda {

template <int Count>
struct FromResidues {
  static constexpr int kSide = ResidueJob::kTileSide, kMostThreads = 128, kLeastBlocks = 5;
  static constexpr uint32_t kSharedBytes = gpu::repair_bytes(kMostThreads, kSide* kSide);
  // With more open results than this, a tile is quicker to redo in float64.
  static constexpr int kMostRepairs = 32;
  // The moduli go in pairs. Of an odd number, 256 goes alone, as its fraction has only 8 bits.
  static constexpr int kAlone = Count % 2;

  struct Job {
    gpu::ProductJob product;
    ResidueJob residues;
    const RoundedLine* lines[2];
    uint8_t* flags;
    uint64_t units[Count], all;  // each u, and M
    // Each u / M, rounded to 48 bits. A word has 16 of those for two moduli, the lowest first.
    uint32_t fractions[3][kMostModuli / 2];
    uint32_t short_fractions[Count];
    float step, steps_in_one;  // M / 2^48, and a little over its reciprocal

    void set_constants() {
      all = 1;
      for (int m = 0; m < Count; ++m) all *= kModuli[m];
      for (int m = 0; m < Count; ++m) {
        const uint64_t others = all / kModuli[m], rest = others % kModuli[m];
        uint64_t inverse = 1;
        while (rest * inverse % kModuli[m] != 1) ++inverse;
        units[m] = others * inverse;
        const uint64_t fraction = ((inverse << 48) + kModuli[m] / 2) / kModuli[m];
        short_fractions[m] = fraction >> 28;
        for (int i = 0, place = m + kAlone; i < 3; ++i)
          fractions[i][place / 2] |= uint32_t(uint16_t(fraction >> 16 * i)) << place % 2 * 16;
      }
      step = all * 0x1p-48, steps_in_one = kBoundSlack / step;
    }
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const uint32_t down = block.index() / job.product.across;
    const uint32_t across = block.index() % job.product.across;
    uint32_t open = job.product.first.out.dtype == DType::float16
                        ? store_quickly<Half>(job, block, down * kSide, across * kSide)
                        : store_quickly<BFloat16>(job, block, down * kSide, across * kSide);
    const uint32_t tile = job.product.block_at(down, across);
    if (open != 0) open = store_exactly(job, block, tile, open);
    const gpu::OpenResults<Block> results(block, open);
    const bool is_redone = results.count() > kMostRepairs;
    if (block.thread() == 0) job.flags[tile] = is_redone;
    if (is_redone) return;
    results.repair(job.product, tile, [=](int bit) EXACT_LAMBDA { return position(block, bit); });
  }

 private:
  // A thread has 8 neighbours in each of 4 rows.
  static __device__ __forceinline__ gpu::Position position(Block block, int bit) {
    return {uint8_t(block.thread() / 8 + bit / 8 * 16), uint8_t(block.thread() % 8 * 8 + bit % 8)};
  }

  // The integer in steps of M / 2^48. The sum of residue times u / M wraps at 1, which takes off
  // the multiple of M. The fractions lose under 8 · 255 / 2 steps, and the two roundings 2^-23.
  static __device__ __forceinline__ float in_steps(const Job& job, const uint2 (&residues)[Count],
                                                   int j) {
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
        sums[i] = j % 2 == 0 ? __dp2a_lo(job.fractions[i][pair], pairs, sums[i])
                             : __dp2a_hi(job.fractions[i][pair], pairs, sums[i]);
      }
    }
    return fmaf(float(int((sums[2] << 16) + sums[1])), 0x1p16f, float(int(sums[0] & 0xffff)));
  }

  // From an interval in float32. Returns a bit for each result that this does not settle, which
  // includes all ties.
  template <class T>
  static __device__ __forceinline__ uint32_t store_quickly(const Job& job, Block block,
                                                           uint32_t top, uint32_t left) {
    const Product& product = job.product.first;
    const int first_row = top + position(block, 0).row, column = left + position(block, 0).column;
    const int count = min(8, int(product.columns) - column);
    if (count <= 0) return 0;
    const uint8_t* from = job.residues.result(0, first_row, column);
    uint2 next[Count];
    RoundedLine next_line;
    const auto load_row = [&](int i) EXACT_LAMBDA {
      next_line = job.lines[0][first_row + 16 * i];
#pragma unroll
      for (int m = 0; m < Count; ++m)
        next[m] = __ldcs(reinterpret_cast<const uint2*>(from + (m * kSide + 16 * i) * kSide));
    };
    load_row(0);
    RoundedLine columns[8];
    uint32_t extreme_columns = 0, open = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j)
      extreme_columns |= (columns[j] = job.lines[1][column + j]).is_extreme << j;

    // Unrolled, this would outgrow the instruction cache.
#pragma unroll 1
    for (int i = 0, row = first_row; i < 4 && row < int(product.rows); ++i, row += 16) {
      const RoundedLine line = next_line;
      float values[8], lower[8], upper[8], biases[8] = {};
#pragma unroll
      for (int j = 0; j < 8; ++j) values[j] = in_steps(job, next, j);
      if (i < 3) load_row(i + 1);
      if (product.bias.data) {
        const T* bias = reinterpret_cast<const T*>(product.bias.at(row, column));
#pragma unroll
        for (int j = 0; j < 8; ++j, bias += product.bias.step_stride) {
          if (j < count) biases[j] = widen(*bias);
        }
      }
      const float lost = __fmul_ru(line.lost, job.steps_in_one);
      const float largest = line.largest * job.steps_in_one;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const RoundedLine other = columns[j];
        const float scale = line.unit * job.step * other.unit;
        // With a line of zeros all residues are zero, and the fractions lose nothing.
        float error = fminf(1024, 1024 * line.largest * other.largest);
        error = __fmaf_ru(lost, other.largest, __fmaf_ru(largest, other.lost, error));
        error = __fmaf_ru(fabsf(values[j]), 0x1p-22f, error);  // with the rounding of `step`
        lower[j] = __fmaf_rd(__fsub_rd(values[j], error), scale, biases[j]) + 0;  // never -0
        upper[j] = __fmaf_ru(__fadd_ru(values[j], error), scale, biases[j]);
      }
      const auto low = gpu::narrow_pack<T>(lower), high = gpu::narrow_pack<T>(upper);
      gpu::store_run(high, count, product.out, job.product.out_alignment, row, column);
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
  static __device__ __noinline__ uint32_t store_exactly(const Job& job, Block block, uint32_t tile,
                                                        uint32_t wanted) {
    gpu::Work work = job.product.work(tile);
    uint32_t open = 0;
#pragma unroll 1
    for (; wanted != 0; wanted &= wanted - 1) {
      const int bit = __ffs(wanted) - 1;
      const gpu::Position at = position(block, bit);
      const uint32_t row = work.down * kSide + at.row, column = work.across * kSide + at.column;
      const RoundedLine a = job.lines[0][row], b = job.lines[1][column];
      Bounded sum[] = {estimate(integer(job, job.residues.result(0, row, column)), a, b)};
      // Beside an element that is not finite, even an infinite bias settles nothing.
      work.product.hiding.in_a = !is_finite(a.lost + b.lost);
      open |= gpu::store_results(work, 0, at.row, at.column, sum) << bit;
    }
    return open;
  }

  // 64 bits hold it, so the sum may wrap. With 20 bits of each fraction, the quotient is off by
  // under 2^-9.
  static __device__ __forceinline__ int64_t integer(const Job& job, const uint8_t* residues) {
    uint64_t sum = 0;
    uint32_t quotient = 1 << 19;
#pragma unroll
    for (int m = 0; m < Count; ++m) {
      const uint32_t residue = residues[m * kSide * kSide];
      sum += residue * job.units[m], quotient += residue * job.short_fractions[m];
    }
    return sum - (quotient >> 20) * job.all;
  }

  static __device__ __forceinline__ Bounded estimate(int64_t integer, RoundedLine a,
                                                     RoundedLine b) {
    const double high = double(int(integer >> 32)) * 0x1p32, low = uint32_t(integer);
    const double unit = double(a.unit) * b.unit, nearest = high + low, value = nearest * unit;
    const double lost = fma(double(a.lost), double(b.largest), double(a.largest) * b.lost) * unit;
    const bool is_exact = lost == 0 && nearest - high == low;
    // No finite result is near 2^300, so an element that is not finite leaves its results open.
    return {value, is_exact ? 0 : fmin(fma(fabs(value), 0x1p-51, lost), 0x1p300)};
  }
};

}  // namespace exact::cuda
