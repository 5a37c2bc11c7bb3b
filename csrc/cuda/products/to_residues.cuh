// Scales the factors' lines, rounds them to integers, and writes their residues.
#pragma once

#include "../../gpu/products/piece.h"
#include "choose_moduli.cuh"

namespace exact::cuda {

// `lost` and `largest` count the line's units. `lost` is infinite if an element is not finite.
struct alignas(16) RoundedLine {
  float unit, lost, largest;
  uint32_t is_extreme;  // not finite, or with a unit whose products might leave float32's range
};

struct ConversionJob {
  gpu::ProductJob product;
  ResidueJob residues;
  ModuliChoices choices;
  const TryModuli::Chances* trials;
  RoundedLine* lines[2];
  uint32_t blocks[2];  // of each product
  int32_t first_term;  // of the part that the planes take. The first one measures whole lines.
};

// A block has 16 lines, which it reads twice. With twice as many, large factors no longer stay in
// the cache between the passes, and a product takes 2% longer.
template <bool HasFloat32>
struct ToResidues {
  static constexpr int kLines = 16, kMostThreads = 256, kLeastBlocks = 2;
  // A team has a chunk of terms of all the lines. A warp's two teams write whole cache lines.
  static constexpr int kTeams = kMostThreads / kLines;

  using Job = ConversionJob;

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
    const int choice = TryModuli::choice(job.trials, job.choices);
    if (block.index() == 0 && block.thread() == 0)
      *job.residues.count = choice < 0 ? 0 : job.choices.least + choice;
    if (choice < 0) return;
    const uint32_t index = block.index() / (job.blocks[0] + job.blocks[1]);
    const uint32_t own = block.index() - index * (job.blocks[0] + job.blocks[1]);
    const int side = own >= job.blocks[0];
    Matrix matrix = side ? job.product.first.b : job.product.first.a;
    matrix.data +=
        index * (side ? job.product.loops[0].b : job.product.loops[0].a) * matrix.element_bytes;
    gpu::visit_layout(matrix, [&](auto layout) EXACT_LAMBDA {
      using Piece = gpu::Piece<typename decltype(layout)::Stored, layout.kIsAlongMemory, 4, 8, 2>;
      if constexpr (HasFloat32 || sizeof(typename decltype(layout)::Stored) == 2)
        run<Piece>(job, block, side, matrix, index, (own - side * job.blocks[0]) * kLines, choice);
    });
  }

 private:
  template <class Piece>
  static __device__ __forceinline__ void run(const Job& job, Block block, int side,
                                             const Matrix& matrix, uint32_t index,
                                             uint32_t first_line, int choice) {
    const int lane = block.thread() % 32, quad = lane / 8, c = lane % 4;
    const int team = block.thread() / 32 * 2 + lane / 4 % 2;
    first_line += 4 * quad;
    const Product& product = job.product.first;
    const int lines = int((side ? product.columns : product.rows) - first_line);
    const Planes& planes = job.residues.factors[side];
    RoundedLine& kept = job.lines[side][index * planes.lines() + first_line + c];
    const auto load = [&](int first_term, int chunk) EXACT_LAMBDA {
      const int term = first_term + chunk * Piece::kTermsOfQuad + 8 * c;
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

    RoundedLine line;
    if (job.first_term == 0) {
      Size sizes[4];
      for (int chunk = team; chunk * Piece::kTermsOfQuad < product.terms; chunk += kTeams) {
        const Piece piece = load(0, chunk);
#pragma unroll
        for (int i = 0; i < 4 * Piece::kTerms; ++i) {
          const float x = piece.at(i % 4, i / 4);
          sizes[i % 4].squares = fma(double(x), double(x), sizes[i % 4].squares);
          sizes[i % 4].largest = fmaxf(sizes[i % 4].largest, fabsf(x));
        }
      }
      const Size size = merged(sizes, 0);
      const float scale = scale_for(size.squares, job.choices.largest_norms[choice]),
                  unit = 1 / scale;
      // Scaling down may underflow.
      line = {unit,
              !is_finite(size.squares) ? INFINITY
              : scale < 1              ? 0x1p-100f
                                       : 0,
              ceilf(size.largest * scale),
              !is_finite(size.squares) || unit < 0x1p-63f || unit > 0x1p30f};
    } else {
      line = kept;
    }
    float scales[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      scales[i] = __shfl_sync(Block::kAllLanes, 1 / line.unit, lane - c + i);

    // Backwards, as the cache holds what was read last.
    Size losses[4];
    const int count = job.choices.least + choice,
              chunks = planes.squares_along * Planes::kSide / Piece::kTermsOfQuad;
    const auto convert = [&](auto is_wide) EXACT_LAMBDA {
      for (int chunk = chunks - 1 - team; chunk >= 0; chunk -= kTeams) {
        const Piece piece = load(job.first_term, chunk);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float scaled[Piece::kTerms];
#pragma unroll
          for (int t = 0; t < Piece::kTerms; ++t) scaled[t] = piece.at(i, t) * scales[i];
          const uint32_t place = side ? Planes::line_of_column(first_line + i) : first_line + i;
          uint8_t* to = planes.first_square(index * job.residues.room, place / Planes::kSide) +
                        chunk / 2 * Planes::kSquareBytes +
                        Planes::offset(place % Planes::kSide, chunk % 2 * 4 + c);
          write<decltype(is_wide)::value>(job.residues, count, scaled, losses[i].lost, to,
                                          planes.plane_bytes());
        }
      }
    };
    HasFloat32 || count > kMostNarrowModuli ? convert(std::true_type{})
                                            : convert(std::false_type{});

    // The float32 sum of a part's losses is short by under 2^-12.
    line.lost = __fmaf_ru(merged(losses, 1).lost, kBoundSlack, line.lost);
    line.lost = line.lost == line.lost ? line.lost : INFINITY;
    if (team == 0) kept = line;
  }

  // The integers have one word or two, and a bias of half of their range.
  template <bool IsWide>
  static __device__ __forceinline__ void write(const ResidueJob& job, int count,
                                               const float (&scaled)[16], float& lost, uint8_t* to,
                                               int64_t stride) {
    uint32_t low[16], high[16];
#pragma unroll
    for (int t = 0; t < 16; ++t) {
      if constexpr (IsWide) {
        const uint64_t integer = __float2ll_rn(scaled[t]);
        lost += fabsf(scaled[t] - rintf(scaled[t]));
        low[t] = integer, high[t] = uint32_t(integer >> 32) ^ 1u << 31;
      } else {
        const int integer = __float2int_rn(scaled[t]);
        lost += fabsf(scaled[t] - float(integer));
        low[t] = uint32_t(integer) ^ 1u << 31;
      }
    }
#pragma unroll 1
    for (int m = 0; m < count; ++m, to += stride) {
      const Modulus& modulus = job.moduli[m];
      const auto fold = [&](int t) EXACT_LAMBDA {
        const uint32_t rest = IsWide ? __dp4a(high[t], modulus.byte_weights[1], modulus.biases[1])
                                     : modulus.biases[0];
        return __dp4a(low[t], modulus.byte_weights[0], rest);
      };
      uint32_t words[4];
#pragma unroll
      for (int w = 0; w < 4; ++w)
        words[w] = modulus.residues(fold(4 * w), fold(4 * w + 1), fold(4 * w + 2), fold(4 * w + 3));
      __stcs(reinterpret_cast<uint4*>(to), {words[0], words[1], words[2], words[3]});
    }
  }
};

}  // namespace exact::cuda
