// The later phases of fast attention for decoding: the weighted sums of a part, and the results.
#pragma once

#include "fast_part.cuh"

namespace exact::cuda {

template <int Sheets>
struct FastValues : FastPart {
  __device__ __forceinline__ void weigh(bool is_again) const {
    if (is_again && !job.guesses) return;
    Rows rows;
    if (is_again) {
      rows = of_all_parts(true);
      if (__all_sync(Block::kAllLanes, rows.found().exponent() == rows.guessed.exponent())) return;
    }
    const Range shown = own_record().keys;
#pragma unroll 1
    for (int sheet = 0; sheet * Sheet::kSide < call.values.size; sheet += kSheetsAtOnce) {
      Stream lines(*this, call.values, shown, 0);
      if (!is_again && sheet == 0) rows = of_all_parts(false);
      weigh_sheets(lines, shown, is_again ? rows.found() : rows.guessed, sheet,
                   !is_again && sheet == 0);
    }
  }

  // The warps of a group's parts share its results, in runs of 32.
  __device__ __forceinline__ void finish() const {
    const int size = call.values.size, across = runs_in(size, 32), runs = group.rows * across;
    const int first = blockIdx.x % job.parts * kWarps;
    if (first >= runs) return;
    const Rows rows = of_all_parts(true);
    const fast::Quotient of_row(rows.found(), rows.total, 1);
#pragma unroll 1
    for (int run = first + warp(); run < runs; run += job.parts * kWarps) {
      const int row = run / across, column = run % across * 32 + threadIdx.x % 32;
      fast::Quotient quotient = of_row;
      for (float* own : {&quotient.inverse, &quotient.power})
        *own = __shfl_sync(Block::kAllLanes, *own, 4 * row);
      if (column >= size) continue;
      const char* from = reinterpret_cast<char*>(record(0).sums() + row * size + column);
      int64_t sum = 0;
#pragma unroll 16
      for (int part = 0; part < job.parts; ++part, from += job.record_bytes)
        sum += *reinterpret_cast<const int64_t*>(from);
      char* line = call.queries_of(job.out, group.sequence, group.head(row))[group.query(row)];
      reinterpret_cast<BFloat16*>(line)[column] = narrow<BFloat16>(quotient.of(sum));
    }
  }

 private:
  static constexpr int kSheetsAtOnce = Sheets < 2 ? Sheets : 2;
  using Stream = LoneStream<Sheets>;

  // What the parts know of a row.
  struct Rows {
    Tops guessed;
    float height = -INFINITY;
    int32_t unused = 0;
    int64_t total = 0;

    __device__ Tops found() const { return {guessed.score, height}; }
    __device__ __forceinline__ void merge(const Rows& other) {
      guessed.merge(other.guessed), height = fmaxf(height, other.height), total += other.total;
    }
  };

  // Row g's.
  __device__ __forceinline__ Rows of_all_parts(bool are_weighed) const {
    Rows rows;
#pragma unroll 4
    for (int part = 4 * warp() + c(); part < job.parts; part += 4 * kWarps) {
      const Record& own = record(part);
      rows.merge({own.guessed[g()], are_weighed ? own.heights[g()] : -INFINITY, 0,
                  are_weighed ? own.totals[g()] : 0});
    }
    return of_block(rows);
  }

  __device__ __forceinline__ Rows of_block(Rows rows) const {
    gpu::merge_in_quads(Block{}, rows);
    return across_warps(&rows, g(), c() == 0);
  }

  // A lane has keys 4 c to 4 c + 3: of each sheet their columns 8 g to 8 g + 7, and their weights
  // for row g.
  __device__ __forceinline__ void weigh_sheets(Stream& lines, Range shown, Tops tops,
                                               int first_sheet, bool describes) const {
    const float unit = power_of_two<float>(-tops.exponent());
    const float* own_scores = scores_of(min(g(), group.rows - 1)) + 4 * c();
    const int start = shown.first + kKeysOfWarp * warp();
    gpu::Pack<float, 4> next{};
    if (start < shown.end()) next = gpu::load_aligned<4>(own_scores + start);
    int32_t sums[4 * kSheetsAtOnce][3][4] = {};
    Rows found;
#pragma unroll 1
    for (int first = start; first < shown.end(); first += kKeysAtOnce) {
      const auto scores = next;
      if (first + kKeysAtOnce < shown.end())
        next = gpu::load_aligned<4>(own_scores + first + kKeysAtOnce);
      Sheet::Chunk chunks[4][Sheets];
      uint32_t largest[2], numbers[4], weights[3], total = 0;
      load(lines, first_sheet, chunks, largest);
      const auto rounder = [&](int i) {
        return fast::ValueRounder(largest[i / 2] >> i % 2 * 16 & 0xffff);
      };
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float weight = fast::weight_of(scores.get(i), tops.score);
        found.height =
            fmaxf(found.height, fast::height_of(scores.get(i), tops.score, rounder(i).exponent));
        total += fast::biased_weight(weight);
        numbers[i] = fast::biased_weight(weight, rounder(i).power, unit);
      }
      gpu::split_digits(numbers, weights);
      found.total += total - 4 * fast::kWeightBits;
#pragma unroll
      for (int word = 0; word < 4 * kSheetsAtOnce; ++word) {
        uint32_t digits[2][2];  // by rising weight, and then by column
#pragma unroll
        for (int column = 0; column < 2; ++column) {
          uint32_t both[2];
#pragma unroll
          for (int i = 0; i < 4; ++i)
            numbers[i] =
                rounder(i).offset_digits(chunks[i][word / 4].widened(word % 4 * 2 + column));
          gpu::split_digits(numbers, both);
          digits[0][column] = both[0] ^ gpu::kLowDigitOffsets, digits[1][column] = both[1];
        }
#pragma unroll
        for (int i = 1; i < 6; ++i)
          multiply_bytes(sums[word][i / 2 + i % 2 - 1], digits[i % 2], weights[i / 2]);
      }
    }
    __syncthreads();  // the sums take the lines' place
#pragma unroll
    for (int i = 0; i < 16 * kSheetsAtOnce; ++i) {
      const auto& levels = sums[i / 4];
      memory.sums[warp()][2 * c() + i % 2][i / 16 * Sheet::kSide + 8 * g() + i % 16 / 2] =
          fast::sum_of_digits(levels[0][i % 4], levels[1][i % 4], levels[2][i % 4]);
    }
    found = of_block(found);
    store_sums(first_sheet * Sheet::kSide);
    if (describes && warp() == 0 && c() == 0) {
      own_record().totals[g()] = found.total;
      own_record().heights[g()] = g() < group.rows ? ceilf(found.height) : -INFINITY;
    }
  }

  // The wanted sheets come first. `largest` is of the whole lines, for two keys in each word.
  __device__ __forceinline__ void load(Stream& lines, int first_sheet,
                                       Sheet::Chunk (&chunks)[4][Sheets],
                                       uint32_t (&largest)[2]) const {
    fast::Largest found[4];
    lines.template take<1, 8, 1>(chunks, 4 * c(), g());
#pragma unroll
    for (int i = 0; i < 16 * Sheets; ++i) found[i % 4].add(chunks[i % 4][i / 16].words[i / 4 % 4]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t a = found[2 * i].halves, b = found[2 * i + 1].halves;
      fast::Largest both{larger_halves(__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632))};
      merge_across_quads(both), largest[i] = both.halves;
    }
    if constexpr (Sheets > kSheetsAtOnce) {
#pragma unroll
      for (int i = 0; first_sheet != 0 && i < 4 * kSheetsAtOnce; ++i)
        chunks[i % 4][i / 4] = chunks[i % 4][kSheetsAtOnce + i / 4];
    }
  }

  __device__ __forceinline__ void store_sums(int first_column) const {
    const int size = call.values.size, column = threadIdx.x;
    if (column < kSheetsAtOnce * Sheet::kSide && first_column + column < size) {
      int64_t* to = own_record().sums() + first_column + column;
      for (int row = 0; row < group.rows; ++row) {
        int64_t sum = 0;
        for (const auto& of_warp : memory.sums) sum += of_warp[row][column];
        to[row * size] = sum;
      }
    }
    __syncthreads();
  }
};

}  // namespace exact::cuda
