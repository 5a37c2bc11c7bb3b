// The fast product of a few rows, which reads b from memory once.
//
// A block takes 16 of b's lines, and its warps share their segments. A warp measures and rounds a
// segment in registers, and multiplies it by a's panel. The grid of step 4 is known only once the
// whole lines have been read, so each p waits in shared memory until then.
#include "../gpu/fast/line_pair.h"
#include "../gpu/fast/totals.h"
#include "block.cuh"
#include "fast/kernels.h"
#include "fast/mma.cuh"

int tune(const char* name, int usual);

namespace exact::cuda {
namespace {

using gpu::LinePair, gpu::Panel, gpu::Work;

constexpr int kColumns = FewRows::kColumns;

struct FewRowsJob {
  FastJob job;
  uint32_t slots, rows;  // of a tile
  int ahead;
};

template <int Octets>
__global__ __maxnreg__(Octets <= 1 ? 96 : 128) void multiply_few_rows(
    const __grid_constant__ FewRowsJob own) {
  const FastJob& job = own.job;
  const Block block;
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const FastJob::Place place = job.place_of(blockIdx.x % own.slots, 0, 8 * Octets);
  const int64_t column = int64_t(blockIdx.x / own.slots) * kColumns;
  const Work work = job.work(place, 8 * Octets, column, kColumns, 0);
  const int rows = work.product.rows, segments = work.segments;
  if (rows <= 0) return wait_for_earlier_kernels();

  Work& kept = *reinterpret_cast<Work*>(block.shared());
  int32_t* const largest = reinterpret_cast<int32_t*>(&kept + 1);
  int32_t* const held = largest + kColumns;  // for each segment, the quanta and then each row's p
  const int pitch = (1 + own.rows) * kColumns;
  if (threadIdx.x < kColumns) largest[threadIdx.x] = fast::kNoQuantum;
  if (threadIdx.x == 0) kept = work, kept.largest[1] = largest;
  block.sync();

  const uint32_t line = lane / 4 * 2, quarter = lane % 4;
  const char* a = job.panel(0, work.first_panel[0]) + work.first_place * 128;
  int own_largest = fast::kNoQuantum;
  for (int segment = warp; segment < segments; segment += warps) {
    LinePair pair;
    int quanta[2];
    pair.load(work.product.b, line, work.product.columns, segment, work.product.terms, quarter);
    for (int i = segment == warp ? 1 : own.ahead; i && i <= own.ahead; ++i) pair.prefetch(work.product.b, line, work.product.columns, segment + i * warps, work.product.terms, quarter);
    pair.measure(block, quanta);
    // The kernel before this one only rounds a, and has waited for whatever wrote b.
    if (segment == warp) wait_for_earlier_kernels();
    const fast::Rounder rounders[] = {{quanta[0], quanta[0]}, {quanta[1], quanta[1]}};
    const char* panel = a + int64_t(segment) * Panel::kBytes;
    float p[Octets][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < LinePair::kChunks; ++chunk) {
      Panel::Chunk of_a[Octets];
#pragma unroll
      for (int i = 0; i < Octets; ++i) {
        const char* from = panel + Panel::offset(8 * i + lane / 4, quarter + 4 * chunk);
        of_a[i] = int(8 * i + lane / 4) < rows ? *reinterpret_cast<const Panel::Chunk*>(from)
                                               : Panel::Chunk{};
      }
      const Panel::Chunk even = pair.rounded(0, chunk, rounders[0]);
      const Panel::Chunk odd = pair.rounded(1, chunk, rounders[1]);
#pragma unroll
      for (int k = 0; k < 4; k += 2) {
        const uint32_t of_b[] = {even.words[k], odd.words[k], even.words[k + 1], odd.words[k + 1]};
#pragma unroll
        for (int i = 0; i < Octets; ++i)
          multiply_add(p[i], of_b, of_a[i].words[k], of_a[i].words[k + 1]);
      }
    }
    int32_t* to = held + segment * pitch + line;
    const int quantum = quarter % 2 ? quanta[1] : quanta[0];
    if (quarter < 2) to[quarter] = quantum;
    own_largest = fast::larger(own_largest, quantum);
#pragma unroll
    for (int i = 0; i < 2 * Octets; ++i) {
      const int row = i / 2 * 8 + 2 * quarter + i % 2;
      if (row < rows) {
        *reinterpret_cast<float2*>(to + (1 + row) * kColumns) = {p[i / 2][i % 2],
                                                                 p[i / 2][2 + i % 2]};
      }
    }
  }
  if (int(warp) >= segments) wait_for_earlier_kernels();
  if (quarter < 2) atomicMax(largest + line + quarter, own_largest);
  block.sync();

  const int own_column = threadIdx.x % kColumns, of_column = largest[own_column];
  if (own_column >= kept.product.columns) return;
  for (int row = threadIdx.x / kColumns; row < rows; row += blockDim.x / kColumns) {
    const int32_t* from = held + own_column;
    uint32_t sum = -segments * fast::kGridBits;
#pragma unroll 8
    for (int segment = 0; segment < segments; ++segment, from += pitch) {
      sum += fast::on_grid(bit_cast<float>(from[(1 + row) * kColumns]),
                           fast::share_of(*from, of_column));
    }
    gpu::store_sum(kept, row, own_column, int32_t(sum), 0);
  }
}

template <int Octets>
void launch_few_rows(const FastJob& job, uint32_t rows, DeviceStream stream) {
  static void* const kernel = find_kernel(reinterpret_cast<const void*>(multiply_few_rows<Octets>));
  const FewRowsJob own{job, uint32_t(job.slots(0, 8 * Octets, job.loop.size)), rows, tune("PF", 1)};
  const uint32_t blocks = own.slots * gpu::ceil_div(job.first.columns, kColumns);
  const uint32_t bytes = FewRows::shared_bytes(rows, job.first.terms);
  const uint32_t warps = tune("WARPS", 8);
  launch(kernel, &own, {blocks, 32 * warps, bytes}, stream);
}

}  // namespace

int64_t FewRows::shared_bytes(int64_t rows, int64_t terms) {
  return sizeof(Work) + (1 + (1 + rows) * fast::segments_in(terms)) * kColumns * 4;
}

void FewRows::multiply(const FastJob& job, int rows, DeviceStream stream) {
  (rows <= 8    ? launch_few_rows<1>
   : rows <= 16 ? launch_few_rows<2>
   : rows <= 32 ? launch_few_rows<4>
                : launch_few_rows<8>)(job, rows, stream);
}

}  // namespace exact::cuda
