// The products of 32 lines by 32 others, each rounded once to float32, by one warp.
//
// A head is too short to gain from the stages of gpu/products/tiles.h, and its lines are used so
// often that their norms are worked out beforehand.
#pragma once

#include "../../gpu/products/piece.h"
#include "../../gpu/products/tensor_cores.h"
#include "../../layout/attention/plan.h"
#include "dot.cuh"

namespace exact::cuda {

inline constexpr int kPatchSide = 32;

// Heads, with the scale of each line. Those are padded to whole patches.
struct MeasuredHeads {
  Heads heads;
  LineScale* scales;
  uint32_t count, padded_lines;  // of each sequence, and of each head

  __device__ __forceinline__ const LineScale* scales_of(uint32_t batch, uint32_t query_head) const {
    return scales + (int64_t(batch) * count + query_head / heads.group) * padded_lines;
  }
};

// Four threads share a line.
template <class T>
struct MeasureLines {
  using Job = MeasuredHeads;
  static constexpr int kMostThreads = 4 * kPatchSide, kLeastBlocks = 8;

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    constexpr int kRun = gpu::kPackBytes / sizeof(T);
    using Terms = gpu::Piece<T, true, 1, kRun, 2>;
    const Heads& heads = job.heads;
    const uint32_t patches = job.padded_lines / kPatchSide, head = block.index() / patches;
    const int line = block.index() % patches * kPatchSide + block.thread() / 4;
    const Matrix matrix = heads.of(head / job.count, head % job.count * heads.group);
    LineSummary summary;
    for (int term = block.thread() % 4 * kRun; term < heads.size; term += Terms::kTermsOfQuad) {
      Terms terms;
      terms.load(matrix, heads.alignment, matrix.at(line, term), heads.lines - line,
                 heads.size - term);
#pragma unroll
      for (int t = 0; t < Terms::kTerms; ++t) summary.add(terms.at(0, t));
    }
    gpu::Team<Block>(block, {kMostThreads, 0, 2}).merge(summary);
    if (block.thread() % 4 == 0)
      job.scales[int64_t(head) * job.padded_lines + line] = summary.scale();
  }
};

// Lane 4 g + c has rows 4 g to 4 g + 3, and columns 8 c to 8 c + 7.
template <class T>
class Patch {
 public:
  float values[4][8];

  // `row` and `column` are the patch's first lines in one head of `a` and of `b`.
  __device__ __forceinline__ Patch(const MeasuredHeads& a, const MeasuredHeads& b, uint32_t batch,
                                   uint32_t head, int row, int column) {
    const int g = threadIdx.x % 32 / 4, c = threadIdx.x % 4, terms = a.heads.size;
    Sums sums = {};
    multiply(sums, a.heads, b.heads, batch, head, row + 4 * g, column + 4 * g);
    row += 4 * g, column += 8 * c;
    uint32_t open =
        round(sums, a.scales_of(batch, head) + row, b.scales_of(batch, head) + column, terms);
#pragma unroll 1
    for (; open != 0; open &= open - 1) {
      const int bit = __ffs(open) - 1;
      const float value = exact_dot(line_of(a.heads.of(batch, head), row + bit / 8),
                                    line_of(b.heads.of(batch, head), column + bit % 8), terms);
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i / 8][i % 8] = i == bit ? value : values[i / 8][i % 8];
    }
  }

 private:
  using Sums = double[2][4][4];  // as the tensor cores hold them
  static constexpr int kRun = gpu::kPackBytes / sizeof(T);
  using Lines = gpu::Piece<T, true, 4, kRun>;

  static __device__ __forceinline__ double at(const Sums& sums, int row, int column) {
    return sums[row / 2][column % 4][row % 2 * 2 + column / 4];
  }

  static __device__ __forceinline__ void multiply(Sums& sums, const Heads& a, const Heads& b,
                                                  uint32_t batch, uint32_t head, int row,
                                                  int column) {
    const int start = threadIdx.x % 4 * kRun;
    const char* of_a = a.of(batch, head).at(row, start);
    const char* of_b = b.of(batch, head).at(column, start);
#pragma unroll 1
    for (int left = a.size; left > 0; left -= Lines::kTermsOfQuad) {
      Lines x, y;
      x.load(a.first, a.alignment, of_a, a.lines - row, left - start);
      y.load(b.first, b.alignment, of_b, b.lines - column, left - start);
      of_a += Lines::kTermsOfQuad * a.first.step_stride * sizeof(T);
      of_b += Lines::kTermsOfQuad * b.first.step_stride * sizeof(T);
      __syncwarp();
#if __CUDA_ARCH__ >= 800
#pragma unroll
      for (int i = 0; i < 8 * kRun; ++i) {
        const int t = i / 8, pair = i / 4 % 2, j = i % 4;
        gpu::multiply_on_tensor_cores(sums[pair][j], {x.at(2 * pair, t), x.at(2 * pair + 1, t)},
                                      y.at(j, t));
      }
#endif
    }
  }

  // The bits from a line's last one up to its norm, at most.
  template <int Count>
  static __device__ __forceinline__ int widest(const LineScale (&lines)[Count]) {
    int most = -1000;
#pragma unroll
    for (const LineScale& line : lines)
      most = max(most, int(bits_of(line.norm) >> 52) - 1022 - line.last_bit);
    return most;
  }

  // Returns a bit for each result that stays open. No line of the padding has any, as it is zero.
  __device__ __forceinline__ uint32_t round(const Sums& sums, const LineScale* of_rows,
                                            const LineScale* of_columns, int terms) {
    LineScale rows[4], columns[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) rows[i % 4] = of_rows[i % 4], columns[i] = of_columns[i];
    // As a rule, 16-bit lines multiply without any rounding.
    if (sizeof(T) == 2 && __all_sync(Block::kAllLanes, widest(rows) + widest(columns) <= 53)) {
#pragma unroll
      for (int i = 0; i < 32; ++i) values[i / 8][i % 8] = float(at(sums, i / 8, i % 8));
      return 0;
    }
    uint32_t open = 0;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const LineScale row = rows[i / 8], column = columns[i % 8];
      const Quick<float> quick = Bounded::of(at(sums, i / 8, i % 8), row.norm * column.norm,
                                             row.last_bit + column.last_bit, terms)
                                     .rounded<float>(false);
      values[i / 8][i % 8] = quick.value, open |= uint32_t(!quick.holds) << i;
    }
    return open;
  }
};

}  // namespace exact::cuda
