// How many moduli a product takes depends on its data. Outliers, and results that cancel, need
// finer integers, and one modulus too few would leave most results open. A few results are tried
// first, on the device, so that no call waits. The choice changes only the time.
#pragma once

#include "../../gpu/products/paths.h"
#include "../block.cuh"
#include "residues.cuh"

namespace exact::cuda {

// A block tries one result.
struct TryModuli {
  static constexpr int kMostThreads = 512, kLeastBlocks = 1, kTrials = 64, kHeld = 8;
  static constexpr uint32_t kSharedBytes = kMostThreads * gpu::kExchangeWords * 4;

  // That a trial's result would be left open, for each choice.
  struct alignas(16) Chances {
    float of[ModuliChoices::kMost] = {};

    __device__ void merge(Chances other) {
      for (int i = 0; i < ModuliChoices::kMost; ++i) of[i] += other.of[i];
    }
  };

  struct Job {
    gpu::ProductJob product;
    ModuliChoices choices;
    Chances* trials;
  };

  struct Sums {
    double dot = 0, squares[2] = {};

    __device__ void merge(Sums other) {
      dot += other.dot, squares[0] += other.squares[0], squares[1] += other.squares[1];
    }
  };

  struct Largest {
    float of[2] = {};

    __device__ void merge(Largest other) {
      of[0] = fmaxf(of[0], other.of[0]), of[1] = fmaxf(of[1], other.of[1]);
    }
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    Product product = job.product.first;
    const auto pick = [&](uint32_t odd, int64_t count) {
      return __umulhi((block.index() + 1) * odd, count);
    };
    product.advance(job.product.loops[0], pick(0x85ebca6b, job.product.loops[0].size));
    const int64_t row = pick(0x9e3779b9, product.rows), column = pick(0x6a09e667, product.columns);
    const auto each_term = [&](auto visit) EXACT_LAMBDA {
      for (int64_t first = block.thread(); first < product.terms; first += kHeld * kMostThreads) {
        float held[2][kHeld];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const Matrix& matrix = side ? product.b : product.a;
          visit_short_float(matrix.dtype, [&](auto stored) EXACT_LAMBDA {
            const auto* from =
                reinterpret_cast<const decltype(stored)*>(matrix.at(side ? column : row, first));
            decltype(stored) own[kHeld];
#pragma unroll
            for (int i = 0; i < kHeld; ++i)
              own[i] = first + i * kMostThreads < product.terms
                           ? from[i * kMostThreads * matrix.step_stride]
                           : stored;
#pragma unroll
            for (int i = 0; i < kHeld; ++i) held[side][i] = widen(own[i]);
          });
        }
#pragma unroll
        for (int i = 0; i < kHeld; ++i) visit(held[0][i], held[1][i]);
      }
    };
    const gpu::Team<Block> team(block, {kMostThreads, 0, 9});
    Sums sums;
    Largest largest;
    each_term([&](float a, float b) EXACT_LAMBDA {
      sums.merge({double(a) * b, {double(a) * a, double(b) * b}}),
          largest.merge({{fabsf(a), fabsf(b)}});
    });
    team.merge(sums), team.merge(largest);

    // A lane has each choice's scales.
    const int lane = block.thread() % 32, own = min(lane / 2, job.choices.count - 1);
    const float own_scale =
        scale_for(lane % 2 ? sums.squares[1] : sums.squares[0], job.choices.largest_norms[own]);
    const float own_weight =
        (lane % 2 ? largest.of[0] : largest.of[1]) / (own_scale * fabs(sums.dot));
    float scales[2 * ModuliChoices::kMost], lost[2 * ModuliChoices::kMost] = {};
#pragma unroll
    for (int i = 0; i < 2 * ModuliChoices::kMost; ++i)
      scales[i] = __shfl_sync(Block::kAllLanes, own_scale, i);
    each_term([&](float a, float b) EXACT_LAMBDA {
#pragma unroll
      for (int i = 0; i < 2 * ModuliChoices::kMost; ++i) {
        const float scaled = fabsf(i % 2 ? b : a) * scales[i];
        lost[i] += scaled < 0x1p23f ? fabsf(scaled - ((scaled + 0x1p23f) - 0x1p23f)) : 0;
      }
    });
    // A few lines may lose bits where these have not, which matters if the terms cancel. The last
    // choice has only to say whether it will do.
    const bool is_guarded =
        block.thread() == 0 && (sums.dot != 0 || gpu::has_float32_factor(product));
    Chances errors;  // relative
#pragma unroll
    for (int i = 0; i < 2 * ModuliChoices::kMost; ++i) {
      const float weight = __shfl_sync(Block::kAllLanes, own_weight, i);
      const float own = lost[i] + (is_guarded && i / 2 + 1 < job.choices.count ? 0.003f : 0);
      errors.of[i / 2] += own == 0 || largest.of[0] * largest.of[1] == 0 ? 0 : own * weight;
    }
    team.merge(errors);
    const DType dtype = product.out.dtype;
    const float ulps = dtype == DType::float32   ? 0x1.8p24f
                       : dtype == DType::float16 ? 0x1.8p11f
                                                 : 0x1.8p8f;
    for (float& own : errors.of) own = is_finite(sums.dot) ? fminf(own * ulps, 1) : 1;
    if (block.thread() == 0) job.trials[block.index()] = errors;
  }

  // For a whole warp: the first choice whose mean chance is tolerated, or -1 if most tiles would be
  // redone even with the last.
  static __device__ __forceinline__ int choice(const Chances* trials,
                                               const ModuliChoices& choices) {
    const Chances first = trials[threadIdx.x % 32], second = trials[32 + threadIdx.x % 32];
    const auto total = [](float own) {
      for (int bit = 1; bit < 32; bit *= 2) own += __shfl_xor_sync(Block::kAllLanes, own, bit);
      return own;
    };
#pragma unroll
    for (int i = 0; i < ModuliChoices::kMost; ++i) {
      if (i + 1 == choices.count)
        return total((first.of[i] > 0x1p-6f) + (second.of[i] > 0x1p-6f)) > kTrials / 2 ? -1 : i;
      if (total(first.of[i] + second.of[i]) < kTrials * choices.tolerated) return i;
    }
    return -1;
  }
};

}  // namespace exact::cuda
