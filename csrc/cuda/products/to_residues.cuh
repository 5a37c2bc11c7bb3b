// Scales the factors' lines, rounds them to integers, and writes their residues.
#pragma once

#include "../../gpu/products/piece.h"
#include "../block.cuh"
#include "residues.cuh"

namespace exact::cuda {

// `lost` and `largest` count the line's units. `lost` is infinite if an element is not finite.
struct alignas(16) RoundedLine {
  float unit, lost, largest;
  uint32_t is_extreme;  // not finite, or with a unit whose products might leave float32's range
};

// A block has 16 lines, which it reads twice. With twice as many, large factors no longer stay in
// the cache between the passes, and a product takes 2% longer.
struct ToResidues {
  static constexpr int kLines = 16, kMostThreads = 256, kLeastBlocks = 2;
  // A team has a chunk of terms of all the lines. A warp's two teams write whole cache lines.
  static constexpr int kTeams = kMostThreads / kLines;

  struct Job {
    gpu::ProductJob product;
    ResidueJob residues;
    RoundedLine* lines[2];
    uint32_t offsets[kMostModuli];  // -2^31 mod each
    uint32_t blocks_of_a;
    double largest_norm;
  };

  struct Size {
    double squares = 0;
    float largest = 0, lost = 0;

    __device__ void merge(Size other) {
      squares += other.squares, largest = fmaxf(largest, other.largest), lost += other.lost;
    }
  };
  using Sizes = Size[kTeams][kLines];
  static constexpr uint32_t kSharedBytes = 2 * sizeof(Sizes);

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const int side = block.index() >= job.blocks_of_a;
    const Matrix& matrix = side ? job.product.first.b : job.product.first.a;
    gpu::visit_layout(matrix, [&](auto layout) EXACT_LAMBDA {
      using T = typename decltype(layout)::Stored;
      if constexpr (sizeof(T) == 2)
        run<gpu::Piece<T, layout.kIsAlongMemory, 4, 8, 2>>(job, block, side, matrix);
    });
  }

 private:
  template <class Piece>
  static __device__ __forceinline__ void run(const Job& job, Block block, int side,
                                             const Matrix& matrix) {
    const int lane = block.thread() % 32, quad = lane / 8, c = lane % 4;
    const int team = block.thread() / 32 * 2 + lane / 4 % 2;
    const uint32_t first_line = (block.index() - side * job.blocks_of_a) * kLines + 4 * quad;
    const Product& product = job.product.first;
    const int lines = int((side ? product.columns : product.rows) - first_line);
    const Planes& planes = job.residues.factors[side];
    const int chunks = planes.squares_along * Planes::kSide / Piece::kTermsOfQuad;
    const auto load = [&](int chunk) EXACT_LAMBDA {
      const int term = chunk * Piece::kTermsOfQuad + 8 * c;
      Piece piece;
      piece.load(matrix, job.product.factor_alignment[side], matrix.at(first_line, term), lines,
                 product.terms - term);
      return piece;
    };
    // Gives lane c of each quad the merge for its line c.
    const auto merged = [&](Size(&sizes)[4], int pass) EXACT_LAMBDA {
      Sizes& shared = reinterpret_cast<Sizes*>(block.shared())[pass];
      shared[team][4 * quad + c] = gpu::merge_in_quad(block, sizes);
      block.sync();
      Size all;
      for (const auto& of_team : shared) all.merge(of_team[4 * quad + c]);
      return all;
    };

    Size sizes[4];
    for (int chunk = team; chunk < chunks; chunk += kTeams) {
      const Piece piece = load(chunk);
#pragma unroll
      for (int i = 0; i < 4 * Piece::kTerms; ++i) {
        const float x = piece.at(i % 4, i / 4);
        sizes[i % 4].squares = fma(double(x), double(x), sizes[i % 4].squares);
        sizes[i % 4].largest = fmaxf(sizes[i % 4].largest, fabsf(x));
      }
    }
    const Size size = merged(sizes, 0);
    const double room = fmin(job.largest_norm / sqrt(size.squares), 0x1p126);
    const bool is_scaled = is_finite(size.squares) && size.squares != 0;
    const float own_scale =
        is_scaled ? bit_cast<double>(bits_of(room) & Format<double>::kExponent) : 1;
    float scales[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) scales[i] = __shfl_sync(Block::kAllLanes, own_scale, lane - c + i);

    // Backwards, as the cache holds what was read last.
    Size losses[4];
    for (int chunk = chunks - 1 - team; chunk >= 0; chunk -= kTeams) {
      const Piece piece = load(chunk);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t biased[Piece::kTerms];
#pragma unroll
        for (int t = 0; t < Piece::kTerms; ++t) {
          const float scaled = piece.at(i, t) * scales[i];
          const int integer = __float2int_rn(scaled);
          losses[i].lost += fabsf(scaled - float(integer));
          biased[t] = uint32_t(integer) ^ 1u << 31;
        }
        const uint32_t line = side ? Planes::line_of_column(first_line + i) : first_line + i;
        uint8_t* to = planes.first_square(0, line / Planes::kSide) +
                      chunk / 2 * Planes::kSquareBytes +
                      Planes::offset(line % Planes::kSide, chunk % 2 * 4 + c);
#pragma unroll 1
        for (int m = 0; m < job.residues.count; ++m, to += planes.plane_bytes()) {
          uint32_t words[4];
#pragma unroll
          for (int w = 0; w < 4; ++w) {
            const uint32_t* own = biased + 4 * w;
            words[w] =
                job.residues.moduli[m].residues(own[0], own[1], own[2], own[3], job.offsets[m]);
          }
          __stcs(reinterpret_cast<uint4*>(to), {words[0], words[1], words[2], words[3]});
        }
      }
    }

    // The float32 sum of the losses is short by under 2^-12. Scaling down may have underflowed.
    const double lost = merged(losses, 1).lost * kBoundSlack + (own_scale < 1 ? 0x1p-100 : 0);
    const float unit = 1 / own_scale;
    if (team != 0) return;
    job.lines[side][first_line + c] = {
        unit, is_finite(size.squares) ? __double2float_ru(lost) : INFINITY,
        ceilf(size.largest * own_scale),
        !is_finite(size.squares) || unit < 0x1p-63f || unit > 0x1p30f};
  }
};

}  // namespace exact::cuda
