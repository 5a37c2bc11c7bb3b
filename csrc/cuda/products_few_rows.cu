// As gpu/products/single_rows.h, for 8 rows at a time on the float64 tensor cores.
#include "../gpu/products/schedule.h"
#include "block.cuh"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using namespace gpu;

// Lane 4 g + c loads row g, and has the results of its columns in rows 2 c and 2 c + 1.
template <class T, bool IsAlongMemory>
struct FewRows : ReadingColumns<T, IsAlongMemory, 8> {
  using Base = ReadingColumns<T, IsAlongMemory, 8>;

  static __device__ __forceinline__ void run(const ProductJob& job, Block block) {
#if __CUDA_ARCH__ >= 800
    double totals[2][4] = {}, magnitudes[2][4] = {};
    LineSummary of_row, of_columns[4];
    const double depth =
        Base::read(job, block, [&](const auto& row, const auto& columns) EXACT_LAMBDA {
          __syncwarp();
          double sums[2][4] = {};
#pragma unroll
          for (int t = 0; t < Base::Columns::kTerms; ++t) {
            const double own = row[t];
            of_row.add(row[t]);
#pragma unroll
            for (int p = 0; p < 2; ++p) {
              const float low = columns.at(2 * p, t), high = columns.at(2 * p + 1, t);
              of_columns[2 * p].add(low), of_columns[2 * p + 1].add(high);
              const DoublePair pair{low, high};
              multiply_on_tensor_cores(sums[p], pair, own);
              if (Base::kIsTight)
                multiply_on_tensor_cores(magnitudes[p], {fabs(pair.low), fabs(pair.high)},
                                         fabs(own));
            }
          }
#pragma unroll
          for (int i = 0; i < 8; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
        });

    const int g = block.thread() % 32 / 4, c = block.thread() % 4;
    Team<Block>(block, {Base::kMostThreads, 0, 2}).merge(of_row);
    const LineScale own_row = of_row.scale(), own_column = merge_in_quad(block, of_columns).scale();
    const auto from_lane = [](LineScale own, int lane) EXACT_LAMBDA {
      return LineScale{__shfl_sync(Block::kAllLanes, own.norm, lane),
                       __shfl_sync(Block::kAllLanes, own.last_bit, lane)};
    };
    const LineScale rows[] = {from_lane(own_row, 8 * c), from_lane(own_row, 8 * c + 4)};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const LineScale column = from_lane(own_column, 4 * g + i);
#pragma unroll
      for (int v = 0; v < 2; ++v) {
        const double magnitude = Base::kIsTight ? magnitudes[i / 2][i % 2 * 2 + v] * kBoundSlack
                                                : rows[v].norm * column.norm;
        Base::estimates(block)[block.thread() / 32][2 * c + v][4 * g + i] = Bounded::of(
            totals[i / 2][i % 2 * 2 + v], magnitude, rows[v].last_bit + column.last_bit, depth);
      }
    }
    Base::finish(job, block);
#endif
  }
};

}  // namespace

void run_few_rows(const ProductJob& job, bool is_single, const ProductPlan& plan,
                  DeviceStream stream) {
  const int processors = card_of(stream.device).processors;
  if (is_single) return schedule_single_rows(job, processors, plan, LaunchBlocks{stream});
  visit_layout(job.first.b, [&](auto layout) {
    using Kernel = FewRows<typename decltype(layout)::Stored, layout.kIsAlongMemory>;
    launch_reading<Kernel>(job, processors, plan, LaunchBlocks{stream});
  });
}

}  // namespace exact::cuda
