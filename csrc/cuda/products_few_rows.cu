// Products that are bound by reading b. Its elements go from memory straight to the tensor cores,
// with no stop in shared memory. A block has 8 rows by 32 columns, and its warps share the terms.
#include "../gpu/products/piece.h"
#include "../gpu/products/results.h"
#include "../gpu/products/tensor_cores.h"
#include "block.cuh"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using namespace gpu;

constexpr int kRows = 8, kColumns = 32, kWarps = 4, kBlocksOfProcessor = 4;

// T and IsAlongMemory are b's. Lane 4 g + c loads row g and columns 4 g to 4 g + 3, and has the
// results of those columns in rows 2 c and 2 c + 1.
// One row does without the tensor cores, which would spend seven eighths of their time on nothing.
template <class T, bool IsAlongMemory, bool IsOneRow>
struct FewRows {
  using Job = ProductJob;
  using Estimates = Bounded[kWarps][kRows][kColumns];
  static constexpr int kMostThreads = 32 * kWarps, kLeastBlocks = kBlocksOfProcessor;
  static constexpr uint32_t kSharedBytes = sizeof(Estimates);

  static constexpr int kRun = kPackBytes / sizeof(T), kGroups = 2;
  using Columns = Piece<T, IsAlongMemory, 4, kRun, kGroups>;
  static constexpr int kTermsOfBlock = kWarps * Columns::kTermsOfQuad;
  // Reading float32 leaves the time to add up the terms' magnitudes too, for a tight bound.
  static constexpr bool kIsTight = sizeof(T) == 4;

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    Estimates& estimates = *reinterpret_cast<Estimates*>(block.shared());
    estimate(job, block, estimates[block.thread() / 32]);
    block.sync();
    const int row = block.thread() / (kColumns / 2), column = block.thread() % (kColumns / 2) * 2;
    Bounded sums[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      sums[i] = merge_parts(&estimates[0][row][column + i], kWarps, kRows * kColumns);
    const uint32_t open =
        store_results(job.work(opaque(block.index())), job.out_alignment, row, column, sums);
    if (job.partials) return;
    OpenResults<Block>(block, open).repair(job, block.index(), [=](int bit) EXACT_LAMBDA {
      return Position{uint8_t(row), uint8_t(column + bit)};
    });
  }

 private:
  static __device__ __forceinline__ void multiply(double (&sums)[4], DoublePair pair, double x) {
    if constexpr (IsOneRow) {
      sums[0] = fma(pair.low, x, sums[0]), sums[2] = fma(pair.high, x, sums[2]);
    } else {
#if __CUDA_ARCH__ >= 800
      multiply_on_tensor_cores(sums, pair, x);
#endif
    }
  }

  static __device__ __forceinline__ void estimate(const Job& job, Block block,
                                                  Bounded (&to)[kRows][kColumns]) {
    const int g = block.thread() % 32 / 4, c = block.thread() % 4;
    const int start = block.thread() / 32 * Columns::kTermsOfQuad + c * kRun;
    const Product product = job.work(block.index()).product;
    const Matrix &a = job.first.a, &b = job.first.b;
    const char* of_a = product.a.at(lesser(g, product.rows - 1), start);
    const char* of_b = product.b.at(4 * g, start);
    const int columns_left = int(product.columns) - 4 * g;
    const int a_alignment = a.is_along_memory() ? job.factor_alignment[0] : 0;
    double totals[2][4] = {}, magnitudes[2][4] = {};
    LineSummary of_row, of_columns[4];
    for (int64_t left = product.terms - start; left + c * kRun > 0; left -= kTermsOfBlock) {
      Columns columns;
      columns.load(b, job.factor_alignment[1], of_b, columns_left, left);
      float row[Columns::kTerms];
      visit_short_float(a.dtype, [&](auto stored) EXACT_LAMBDA {
        Piece<decltype(stored), true, 1, kRun, kGroups> piece;
        piece.load(a, a_alignment, of_a, 1, left);
#pragma unroll
        for (int t = 0; t < Columns::kTerms; ++t) row[t] = piece.at(0, t);
      });
      of_a += kTermsOfBlock * a.step_stride * a.element_bytes;
      of_b += kTermsOfBlock * b.step_stride * sizeof(T);
      __syncwarp();

      double sums[2][4] = {};
#pragma unroll
      for (int t = 0; t < Columns::kTerms; ++t) {
        const double own = row[t];
        of_row.add(row[t]);
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          const float low = columns.at(2 * p, t), high = columns.at(2 * p + 1, t);
          of_columns[2 * p].add(low), of_columns[2 * p + 1].add(high);
          const DoublePair pair{low, high};
          multiply(sums[p], pair, own);
          if (kIsTight) multiply(magnitudes[p], {fabs(pair.low), fabs(pair.high)}, fabs(own));
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }

    if constexpr (IsOneRow) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        double &total = totals[i / 2 % 2][i % 2 * 2], &magnitude = magnitudes[i / 2 % 2][i % 2 * 2];
        total += __shfl_xor_sync(Block::kAllLanes, total, 1 + i / 4);
        if (kIsTight) magnitude += __shfl_xor_sync(Block::kAllLanes, magnitude, 1 + i / 4);
      }
    }
    Team<Block>(block, {kMostThreads, 0, 2}).merge(of_row);
    const LineScale own_row = of_row.scale(), own_column = merge_in_quad(block, of_columns).scale();
    const auto from_lane = [](LineScale own, int lane) EXACT_LAMBDA {
      return LineScale{__shfl_sync(Block::kAllLanes, own.norm, lane),
                       __shfl_sync(Block::kAllLanes, own.last_bit, lane)};
    };
    const LineScale rows[] = {from_lane(own_row, 8 * c), from_lane(own_row, 8 * c + 4)};
    const double depth = Columns::kTermsOfQuad + product.terms / kTermsOfBlock + 1;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const LineScale column = from_lane(own_column, 4 * g + i);
#pragma unroll
      for (int v = 0; v < 2; ++v) {
        const double magnitude =
            kIsTight ? magnitudes[i / 2][i % 2 * 2 + v] * kBoundSlack : rows[v].norm * column.norm;
        to[2 * c + v][4 * g + i] = Bounded::of(totals[i / 2][i % 2 * 2 + v], magnitude,
                                               rows[v].last_bit + column.last_bit, depth);
      }
    }
  }
};

}  // namespace

void run_few_rows(ProductJob job, const ProductPlan& plan, DeviceStream stream) {
  job.set_tile(kRows, kColumns);
  const int64_t room = card_of(stream.device).processors * kBlocksOfProcessor;
  const int64_t parts = std::min(room / job.blocks(), job.first.terms / 256);
  visit_layout(job.first.b, [&](auto layout) {
    using T = typename decltype(layout)::Stored;
    using One = FewRows<T, layout.kIsAlongMemory, true>;
    using Several = FewRows<T, layout.kIsAlongMemory, false>;
    job.set_parts(std::clamp<int64_t>(parts, 1, 64), One::kTermsOfBlock);
    job.first.rows == 1 ? launch_in_parts<One>(job, plan, LaunchBlocks{stream})
                        : launch_in_parts<Several>(job, plan, LaunchBlocks{stream});
  });
}

}  // namespace exact::cuda
