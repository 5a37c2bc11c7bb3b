// Turns the results' residues back into integers, and rounds those.
#pragma once

#include "../../gpu/products/results.h"
#include "to_residues.cuh"

namespace exact::cuda {

// With u the number below M that is 1 modulo one modulus and 0 modulo the others, the integer is
// the sum of residue times u, less the nearest multiple of M. 64 bits hold that, so the sum may
// wrap.
template <int Count>
struct FromResidues {
  static constexpr int kSide = ResidueJob::kTileSide, kMostThreads = 128, kLeastBlocks = 4;
  static constexpr uint32_t kSharedBytes = gpu::repair_bytes(kMostThreads, kSide* kSide);
  // With more open results than this, a tile is quicker to redo in float64.
  static constexpr int kMostRepairs = 32;
  // Of u / M. The quotient is then off by under 2^-9, and the integer is below 0.48 M in size.
  static constexpr int kFractionBits = 20;

  struct Job {
    gpu::ProductJob product;
    ResidueJob residues;
    const RoundedLine* lines[2];
    uint8_t* flags;
    uint64_t units[Count], all;
    uint32_t fractions[Count];

    void set_constants() {
      all = 1;
      for (int m = 0; m < Count; ++m) all *= kModuli[m];
      for (int m = 0; m < Count; ++m) {
        const uint64_t others = all / kModuli[m], rest = others % kModuli[m];
        uint32_t inverse = 1;
        while (rest * inverse % kModuli[m] != 1) ++inverse;
        units[m] = others * inverse;
        fractions[m] = (inverse << kFractionBits) / kModuli[m];
      }
    }
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    gpu::Work work = job.product.work(block.index());
    const uint32_t top = work.down * kSide, left = work.across * kSide;
    const int first_row = block.thread() / 8, column = block.thread() % 8 * 8;
    RoundedLine columns[8];
    double lost_in_columns = 0;
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      columns[j] = job.lines[1][left + column + j];
      lost_in_columns += columns[j].lost;
    }

    uint32_t open = 0;
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int row = first_row + 16 * i;
      const RoundedLine line = job.lines[0][top + row];
      const uint8_t* from = job.residues.result(0, top + row, left + column);
      uint2 residues[Count];
#pragma unroll
      for (int m = 0; m < Count; ++m)
        residues[m] = *reinterpret_cast<const uint2*>(from + m * kSide * kSide);
      Bounded sums[8];
#pragma unroll
      for (int j = 0; j < 8; ++j) sums[j] = estimate(integer(job, residues, j), line, columns[j]);
      // Beside an element that is not finite, even an infinite bias settles nothing.
      work.product.hiding.in_a = !is_finite(line.lost + lost_in_columns);
      open |= gpu::store_results(work, job.product.out_alignment, row, column, sums) << 8 * i;
    }

    const gpu::OpenResults<Block> results(block, open);
    const bool is_redone = results.count() > kMostRepairs;
    if (block.thread() == 0) job.flags[block.index()] = is_redone;
    if (is_redone) return;
    results.repair(job.product, block.index(), [=](int bit) EXACT_LAMBDA {
      return gpu::Position{uint8_t(first_row + bit / 8 * 16), uint8_t(column + bit % 8)};
    });
  }

 private:
  static __device__ __forceinline__ int64_t integer(const Job& job, const uint2 (&residues)[Count],
                                                    int j) {
    uint64_t sum = 0;
    uint32_t quotient = 1 << (kFractionBits - 1);
#pragma unroll
    for (int m = 0; m < Count; ++m) {
      const uint32_t residue =
          __byte_perm(j < 4 ? residues[m].x : residues[m].y, 0, 0x4440 + j % 4);
      sum += residue * job.units[m], quotient += residue * job.fractions[m];
    }
    return sum - (quotient >> kFractionBits) * job.all;
  }

  static __device__ __forceinline__ Bounded estimate(int64_t integer, RoundedLine a,
                                                     RoundedLine b) {
    const double high = double(int(integer >> 32)) * 0x1p32, low = uint32_t(integer);
    const double nearest = high + low, value = nearest * (a.unit * b.unit);
    const double lost = fma(a.lost, b.largest, a.largest * b.lost);
    const bool is_exact = lost == 0 && nearest - high == low;
    // No finite result is near 2^300, so an element that is not finite leaves its results open.
    return {value, is_exact ? 0 : fmin(fma(fabs(value), 0x1p-51, lost), 0x1p300)};
  }
};

}  // namespace exact::cuda
