// The fast product of a few rows, which reads b from memory once.
//
// A block takes 16 of b's lines at a time, and its warps share their segments. A warp measures and
// rounds a segment in registers, and multiplies it by a's panel. The grid of step 4 is known only
// once the whole lines have been read, so each p waits in shared memory until then.
#include "../gpu/fast/line_pair.h"
#include "../gpu/fast/totals.h"
#include "block.cuh"
#include "fast/kernels.h"
#include "fast/mma.cuh"

namespace exact::cuda {
namespace {

using gpu::LinePair, gpu::LoadedPair, gpu::Panel, gpu::Work;

constexpr int kColumns = FewRows::kColumns;

// Loads that are on their way need room in the L1 cache, which gets what shared memory leaves.
constexpr int kMostSharedBytes = 164 << 10;

struct FewRowsJob {
  FastJob job;
  uint32_t slots, rows;  // of a tile
};

// A thread's share of a segment of a, for 8 rows in each octet.
template <int Octets>
struct Rows {
  Panel::Chunk chunks[Octets][gpu::kChunksOfThread];

  // `panel` is at the tile's first row.
  __device__ __forceinline__ void load(const char* panel, int rows) {
#pragma unroll
    for (int i = 0; i < Octets; ++i) {
      const uint32_t row = min(8 * i + threadIdx.x % 32 / 4, rows - 1);
#pragma unroll
      for (int chunk = 0; chunk < gpu::kChunksOfThread; ++chunk) {
        uint32_t* to = chunks[i][chunk].words;
        asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "l"(panel + Panel::offset(row, threadIdx.x % 4 + 4 * chunk)));
      }
    }
  }

  __device__ __forceinline__ void multiply(const LinePair& pair, const int (&quanta)[2],
                                           float (&p)[Octets][4]) const {
    const fast::Rounder rounders[] = {{quanta[0], quanta[0]}, {quanta[1], quanta[1]}};
#pragma unroll
    for (int chunk = 0; chunk < gpu::kChunksOfThread; ++chunk) {
      const Panel::Chunk even = pair.rounded(0, chunk, rounders[0]);
      const Panel::Chunk odd = pair.rounded(1, chunk, rounders[1]);
#pragma unroll
      for (int i = 0; i < 2 * Octets; ++i) {
        const int k = i / Octets * 2;
        const uint32_t* a = chunks[i % Octets][chunk].words + k;
        multiply_add(p[i % Octets],
                     {even.words[k], odd.words[k], even.words[k + 1], odd.words[k + 1]}, a[0],
                     a[1]);
      }
    }
  }
};

// As many as a processor has registers for, without spills.
constexpr __host__ __device__ int most_warps(int octets) {
  return octets == 1 ? 16 : octets == 2 ? 12 : 8;
}

template <int Octets>
__global__ __launch_bounds__(32 * most_warps(Octets),
                             1) void multiply_few_rows(const __grid_constant__ FewRowsJob own) {
  const FastJob& job = own.job;
  const Block block;
  const uint32_t lane = threadIdx.x % 32, line = lane / 4 * 2, quarter = lane % 4;
  const int warp = threadIdx.x / 32, warps = blockDim.x / 32, columns = job.first.columns;
  const FastJob::Place place = job.place_of(blockIdx.x % own.slots, 0, 8 * Octets);
  const Work work = job.work(place, 8 * Octets, 0, columns, 0);
  const int rows = work.product.rows, segments = work.segments;
  if (rows <= 0) return wait_for_earlier_kernels();

  gpu::PairSource source(job.first.b, work.product.terms, quarter);
  const auto point_at = [&, data = work.product.b.data](int column) {
    Matrix b = job.first.b;  // whose other fields stay in constant memory
    b.data = data;
    source.point_at(b, column + line, columns, job.first.terms, quarter);
  };
  const int first = blockIdx.x / own.slots * kColumns, stride = gridDim.x / own.slots * kColumns;
  LoadedPair loaded;
  // The kernel before this one only rounds a, and has waited for whatever wrote b.
  point_at(first), loaded.load(source, warp, {false, false});
  wait_for_earlier_kernels();

  Work& kept = *reinterpret_cast<Work*>(block.shared());
  if (threadIdx.x == 0) kept = work;
  int32_t* const of_rows = reinterpret_cast<int32_t*>(&kept + 1);
  if (threadIdx.x < rows) of_rows[threadIdx.x] = work.largest[0][threadIdx.x];
  int32_t* const largest = of_rows + FewRows::kMostRows;  // by warp
  int32_t* const held = largest + warps * kColumns;  // by segment: the quanta, then each row's p
  const int pitch = (1 + own.rows) * kColumns;
  const char* a = job.panel(0, work.first_panel[0]) + work.first_place * 128;

  for (int column = first; column < columns; column += stride) {
    int own_largest = fast::kNoQuantum;
    for (int segment = warp; segment < segments; segment += warps) {
      LinePair pair;
      pair.take(loaded);
      // Loads come back in order, so these must not wait behind the next segment's.
      Rows<Octets> of_a;
      of_a.load(a + segment * Panel::kBytes, rows);
      const bool is_last = segment + warps >= segments;
      if (is_last) point_at(column + stride);
      if (!is_last || column + stride < columns)
        loaded.load(source, is_last ? warp : segment + warps, {false, false});
      int quanta[2];
      pair.measure(block, quanta);
      float p[Octets][4] = {};
      of_a.multiply(pair, quanta, p);

      int32_t* to = held + segment * pitch + line;
      const int quantum = quarter % 2 ? quanta[1] : quanta[0];
      if (quarter < 2) to[quarter] = quantum;
      own_largest = fast::larger(own_largest, quantum);
#pragma unroll
      for (int i = 0; i < 2 * Octets; ++i) {
        const int row = i / 2 * 8 + 2 * quarter + i % 2;
        const float2 both{p[i / 2][i % 2], p[i / 2][2 + i % 2]};
        if (row < rows) *reinterpret_cast<float2*>(to + (1 + row) * kColumns) = both;
      }
    }
    if (quarter < 2) largest[warp * kColumns + line + quarter] = own_largest;
    block.sync();

    const int offset = threadIdx.x % kColumns;
    for (int row = threadIdx.x / kColumns; row < rows && column + offset < columns;
         row += blockDim.x / kColumns) {
      int of_column = fast::kNoQuantum;
      for (int i = 0; i < warps; ++i)
        of_column = fast::larger(of_column, largest[i * kColumns + offset]);
      const int32_t* from = held + offset;
      uint32_t sum = -segments * fast::kGridBits;
#pragma unroll 8
      for (int segment = 0; segment < segments; ++segment, from += pitch) {
        sum += fast::on_grid(bit_cast<float>(from[(1 + row) * kColumns]),
                             fast::share_of(*from, of_column));
      }
      store_result(kept.product, row, column + offset,
                   gpu::total_of(int32_t(sum), of_rows[row], of_column));
    }
    block.sync();
  }
}

template <int Octets>
void launch_few_rows(const FastJob& job, uint32_t rows, DeviceStream stream) {
  static void* const kernel = find_kernel(reinterpret_cast<const void*>(multiply_few_rows<Octets>));
  const Card& card = card_of(stream.device);
  const FewRowsJob own{job, uint32_t(job.slots(0, 8 * Octets, job.loop.size)), rows};
  const int64_t tiles = gpu::ceil_div(job.first.columns, kColumns);
  const uint32_t bytes = FewRows::shared_bytes(rows, job.first.terms);
  // A processor's warps form as many blocks as fit and have work.
  const int64_t wanted =
      std::min<int64_t>(lesser(card.most_shared_bytes, kMostSharedBytes) / (bytes + 1024),
                        gpu::ceil_div(own.slots * tiles, card.processors));
  const int64_t resident = wanted >= 4 ? 4 : wanted >= 2 ? 2 : 1;
  const uint32_t warps = most_warps(Octets) / resident;
  // Groups are uneven, so they get more blocks than run at once.
  const int64_t blocks = card.processors * resident * (job.groups.ends ? 8 : 1);
  const int64_t across = std::clamp<int64_t>(blocks / own.slots, 1, tiles);
  launch(kernel, &own, {uint32_t(own.slots * across), 32 * warps, bytes}, stream);
}

}  // namespace

int64_t FewRows::shared_bytes(int64_t rows, int64_t terms) {
  return sizeof(Work) + 4 * kMostRows +
         (most_warps(1) + (1 + rows) * fast::segments_in(terms)) * kColumns * 4;
}

void FewRows::multiply(const FastJob& job, int rows, DeviceStream stream) {
  (rows <= 8    ? launch_few_rows<1>
   : rows <= 16 ? launch_few_rows<2>
                : launch_few_rows<4>)(job, rows, stream);
}

}  // namespace exact::cuda
