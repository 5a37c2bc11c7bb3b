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
template <class T, bool IsAlongMemory>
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
  static __device__ __forceinline__ void estimate(const Job& job, Block block,
                                                  Bounded (&to)[kRows][kColumns]) {
#if __CUDA_ARCH__ >= 800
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
        double wide[4];
        const double own = row[t];
        of_row.add(row[t], own);
#pragma unroll
        for (int i = 0; i < 4; ++i) of_columns[i].add(columns.at(i, t), wide[i] = columns.at(i, t));
#pragma unroll
        for (int p = 0; p < 2; ++p) {
          multiply_on_tensor_cores(sums[p], {wide[2 * p], wide[2 * p + 1]}, own);
          if (kIsTight)
            multiply_on_tensor_cores(magnitudes[p], {fabs(wide[2 * p]), fabs(wide[2 * p + 1])},
                                     fabs(own));
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }

    const Team<Block> quad(block, {kMostThreads, 0, 2});
    quad.merge(of_row);
    const LineScale own = of_row.scale();
    LineScale rows[2];
#pragma unroll
    for (int v = 0; v < 2; ++v) {
      rows[v] = {__shfl_sync(Block::kAllLanes, own.norm, 8 * c + 4 * v),
                 __shfl_sync(Block::kAllLanes, own.quantum, 8 * c + 4 * v)};
    }
    const double depth = Columns::kTermsOfQuad + product.terms / kTermsOfBlock + 1;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      quad.merge(of_columns[i]);
      const LineScale column = of_columns[i].scale();
#pragma unroll
      for (int v = 0; v < 2; ++v) {
        const double magnitude =
            kIsTight ? magnitudes[i / 2][i % 2 * 2 + v] * kBoundSlack : rows[v].norm * column.norm;
        to[2 * c + v][4 * g + i] = Bounded::of(totals[i / 2][i % 2 * 2 + v], magnitude,
                                               rows[v].quantum * column.quantum, depth);
      }
    }
#endif
  }
};

}  // namespace

void run_few_rows(ProductJob job, const ProductPlan& plan, DeviceStream stream) {
  job.set_tile(kRows, kColumns);
  const int64_t room = card_of(stream.device).processors * kBlocksOfProcessor;
  const int64_t parts = std::min(room / job.blocks(), job.first.terms / 1024);
  visit_layout(job.first.b, [&](auto stored, auto is_along) {
    using Kernel = FewRows<decltype(stored), decltype(is_along)::value>;
    job.set_parts(std::clamp<int64_t>(parts, 1, 64), Kernel::kTermsOfBlock);
    launch_in_parts<Kernel>(job, plan, LaunchBlocks{stream});
  });
}

}  // namespace exact::cuda
