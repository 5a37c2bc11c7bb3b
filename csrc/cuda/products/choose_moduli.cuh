// How many moduli a product takes depends on its data. Outliers, and results that cancel, need finer
// integers, and one modulus too few would leave most results open. A few results are tried first,
// on the device, so that no call waits. The choice changes only the time.
#pragma once

#include "../block.cuh"
#include "residues.cuh"

namespace exact::cuda {

// A block tries one result.
struct TryModuli {
  static constexpr int kMostThreads = 512, kLeastBlocks = 1, kTrials = 64, kHeld = 8;
  static constexpr uint32_t kSharedBytes = kMostThreads * gpu::kExchangeWords * 4;
  static constexpr uint8_t kHopeless = 255;

  struct Job {
    gpu::ProductJob product;
    ModuliChoices choices;
    float tolerated;  // the chance to be open at which one more modulus pays
    uint8_t* needs;
  };

  struct Sums {
    double dot = 0, squares[2] = {};

    __device__ void merge(Sums other) { dot += other.dot, squares[0] += other.squares[0], squares[1] += other.squares[1]; }
  };

  struct Largest {
    float of[2] = {};

    __device__ void merge(Largest other) { of[0] = fmaxf(of[0], other.of[0]), of[1] = fmaxf(of[1], other.of[1]); }
  };

  struct Errors {
    float of[ModuliChoices::kMost] = {};

    __device__ void merge(Errors other) {
      for (int i = 0; i < ModuliChoices::kMost; ++i) of[i] += other.of[i];
    }
  };

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    Product product = job.product.first;
    const auto pick = [&](uint32_t odd, int64_t count) { return __umulhi((block.index() + 1) * odd, count); };
    product.advance(job.product.loops[0], pick(0x85ebca6b, job.product.loops[0].size));
    const int64_t row = pick(0x9e3779b9, product.rows), column = pick(0x6a09e667, product.columns);
    const auto each_term = [&](auto visit) EXACT_LAMBDA {
      for (int64_t first = block.thread(); first < product.terms; first += kHeld * kMostThreads) {
        float held[2][kHeld];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
          const Matrix& matrix = side ? product.b : product.a;
          visit_short_float(matrix.dtype, [&](auto stored) EXACT_LAMBDA {
            const auto* from = reinterpret_cast<const decltype(stored)*>(matrix.at(side ? column : row, first));
            decltype(stored) own[kHeld];
#pragma unroll
            for (int i = 0; i < kHeld; ++i)
              own[i] = first + i * kMostThreads < product.terms ? from[i * kMostThreads * matrix.step_stride] : stored;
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
      sums.merge({double(a) * b, {double(a) * a, double(b) * b}}), largest.merge({{fabsf(a), fabsf(b)}});
    });
    team.merge(sums), team.merge(largest);

    // A lane has each choice's scales.
    const int lane = block.thread() % 32, own = min(lane / 2, job.choices.count - 1);
    const float own_scale = scale_for(lane % 2 ? sums.squares[1] : sums.squares[0], job.choices.largest_norms[own]);
    const float own_weight = (lane % 2 ? largest.of[0] : largest.of[1]) / (own_scale * fabs(sums.dot));
    float scales[2 * ModuliChoices::kMost], lost[2 * ModuliChoices::kMost] = {};
#pragma unroll
    for (int i = 0; i < 2 * ModuliChoices::kMost; ++i) scales[i] = __shfl_sync(Block::kAllLanes, own_scale, i);
    each_term([&](float a, float b) EXACT_LAMBDA {
#pragma unroll
      for (int i = 0; i < 2 * ModuliChoices::kMost; ++i) {
        const float scaled = fabsf(i % 2 ? b : a) * scales[i];
        lost[i] += scaled < 0x1p23f ? fabsf(scaled - ((scaled + 0x1p23f) - 0x1p23f)) : 0;
      }
    });
    Errors errors;  // relative
#pragma unroll
    for (int i = 0; i < 2 * ModuliChoices::kMost; ++i) {
      const float weight = __shfl_sync(Block::kAllLanes, own_weight, i);
      errors.of[i / 2] += lost[i] == 0 ? 0 : lost[i] * weight;
    }
    team.merge(errors);
    const DType dtype = product.out.dtype;
    const float ulps = dtype == DType::float32 ? 0x1.8p24f : dtype == DType::float16 ? 0x1.8p11f : 0x1.8p8f;
    int need = kHopeless;
#pragma unroll
    for (int i = ModuliChoices::kMost - 1; i >= 0; --i) {
      if (errors.of[i] * ulps < (i + 1 >= job.choices.count ? 0x1p-8f : job.tolerated)) need = min(i, job.choices.count - 1);
    }
    if (block.thread() == 0) job.needs[block.index()] = is_finite(sums.dot) ? need : kHopeless;
  }

  // For a whole warp. The fewest that will do for 7 trials of 8, or -1 if most are hopeless.
  static __device__ __forceinline__ int choice(const uint8_t* needs, const ModuliChoices& choices) {
    const uchar2 own = reinterpret_cast<const uchar2*>(needs)[threadIdx.x % 32];
    const auto above = [&](int choice) {
      return __popc(__ballot_sync(Block::kAllLanes, own.x > choice)) + __popc(__ballot_sync(Block::kAllLanes, own.y > choice));
    };
    int choice = 0;
    while (choice + 1 < choices.count && above(choice) > kTrials / 8) ++choice;
    return above(kHopeless - 1) > kTrials * 3 / 4 ? -1 : choice;
  }
};

}  // namespace exact::cuda
