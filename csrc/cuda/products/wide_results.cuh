// Results of any dtype from any number of residues, by way of the integers themselves.
//
// With u the number below M that is 1 modulo one modulus and 0 modulo the others, an integer is the
// sum of residue times u, less the nearest multiple of M. It is below 0.47 M in size.
#pragma once

#include "../../gpu/products/results.h"
#include "to_residues.cuh"

namespace exact::cuda {

// A block's tile of results. A thread has 8 neighbours in each of 4 rows.
struct ResultTile {
  static constexpr int kSide = ResidueJob::kTileSide, kThreads = 128;

  const gpu::ProductJob& job;
  const ResidueJob& residues;
  const RoundedLine* lines[2];        // of its product
  uint32_t index, top, left, number;  // the last is for ProductJob::work

  static __device__ __forceinline__ gpu::Position position(int bit) {
    return {uint8_t(threadIdx.x / 8 + bit / 8 * 16), uint8_t(threadIdx.x % 8 * 8 + bit % 8)};
  }
};

// `nearest` is an integer, rounded once.
__device__ __forceinline__ Bounded estimate_of(double nearest, bool is_exact, RoundedLine a,
                                               RoundedLine b) {
  const double unit = double(a.unit) * b.unit, value = nearest * unit;
  const float lost = __fmaf_ru(a.lost, b.largest, __fmul_ru(a.largest, b.lost));
  // No finite result is near 2^300, so an element that is not finite leaves its results open.
  return {value, is_exact && lost == 0 ? 0 : fmin(fma(fabs(value), 0x1p-51, lost * unit), 0x1p300)};
}

struct alignas(16) WideResults {
  static constexpr int kLimbs = 7, kPairs = (kMostModuli + 1) / 2;

  // Limbs of 16 bits, for two moduli in a word. After those of u comes u / M, whose rounding moves
  // the quotient by less than 0.026.
  uint32_t units[kPairs][kLimbs + 1] = {};
  int32_t all[kLimbs] = {};

  WideResults() = default;

  explicit WideResults(int count) {
    unsigned __int128 product = 1;
    for (int m = 0; m < count; ++m) product *= kModuli[m];
    for (int i = 0; i < kLimbs; ++i) all[i] = uint16_t(product >> 16 * i);
    for (int m = 0; m < count; ++m) {
      const uint32_t inverse = inverse_of(product / kModuli[m] % kModuli[m], kModuli[m]);
      for (int i = 0; i < kLimbs; ++i)
        units[m / 2][i] |= uint32_t(uint16_t(product / kModuli[m] * inverse >> 16 * i))
                           << m % 2 * 16;
      units[m / 2][kLimbs] |= ((inverse << 16) + kModuli[m] / 2) / kModuli[m] << m % 2 * 16;
    }
  }

  // Returns a bit for each result that stays open.
  __device__ __forceinline__ uint32_t store(const ResultTile& tile, int count) const {
    gpu::Work work{tile.job.first};
    work.product.advance(tile.job.loops[0], tile.index);
    const gpu::Position first = tile.position(0);
    const uint8_t* from =
        tile.residues.result(tile.index, 0, tile.top + first.row, tile.left + first.column);
    uint32_t residues[2 * kPairs], open = 0;
    const auto load = [&](int i) EXACT_LAMBDA {
      const uint32_t* own =
          reinterpret_cast<const uint32_t*>(from + i / 2 * 16 * tile.kSide) + i % 2;
#pragma unroll
      for (int m = 0; m < 2 * kPairs; ++m)
        residues[m] = m < count ? own[m * tile.kSide * tile.kSide / 4] : 0;
    };
    load(0);
#pragma unroll 1
    for (int i = 0; i < 8; ++i) {
      const int row = tile.top + tile.position(4 * i).row,
                column = tile.left + tile.position(4 * i).column;
      uint32_t sums[4][kLimbs + 1] = {};
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        if (2 * pair >= count) break;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const uint32_t both =
              __byte_perm(residues[2 * pair], residues[2 * pair + 1], j < 2 ? 0x5140 : 0x7362);
#pragma unroll
          for (int limb = 0; limb <= kLimbs; ++limb) {
            const uint32_t own = units[pair][limb];
            sums[j][limb] =
                j % 2 ? __dp2a_hi(own, both, sums[j][limb]) : __dp2a_lo(own, both, sums[j][limb]);
          }
        }
      }
      if (i < 7) load(i + 1);
      const RoundedLine line = tile.lines[0][row];
      Bounded estimates[4];
      float lost = line.lost;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const RoundedLine other = tile.lines[1][column + j];
        estimates[j] = estimate(sums[j], line, other), lost += other.lost;
      }
      // Beside an element that is not finite, even an infinite bias settles nothing.
      work.product.hiding.in_a = !is_finite(lost);
      open |= gpu::store_results(work, tile.job.out_alignment, row, column, estimates) << 4 * i;
    }
    return open;
  }

 private:
  // The integer is high 2^50 + low, and high has at most 52 bits.
  __device__ __forceinline__ Bounded estimate(const uint32_t (&sums)[kLimbs + 1], RoundedLine a,
                                              RoundedLine b) const {
    const int32_t quotient = (sums[kLimbs] + (1 << 15)) >> 16;
    const auto limb = [&](int i) EXACT_LAMBDA {
      return uint64_t(int64_t(int32_t(sums[i]) - quotient * all[i]));
    };
    const int64_t lower = limb(0) + (limb(1) << 16) + (limb(2) << 32);
    const int64_t upper =
        limb(3) + (limb(4) << 16) + (limb(5) << 32) + (limb(6) << 48) + (lower >> 48);
    const double high = upper >> 2, low = (upper & 3) << 48 | (lower & ((int64_t(1) << 48) - 1));
    const double nearest = fma(high, 0x1p50, low);
    return estimate_of(nearest, fma(high, -0x1p50, nearest) == low, a, b);
  }
};

}  // namespace exact::cuda
