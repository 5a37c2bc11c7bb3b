// Steps 4 and 5 for the results that one thread holds.
#pragma once

#include "job.h"

namespace exact::gpu {

// `a` and `b` are the lines' largest quanta.
EXACT_INLINE float total_of(int64_t sum, int a, int b) {
  const bool is_quick = sum == int32_t(sum) && fast::is_usual(a) && fast::is_usual(b);
  return is_quick ? float(int32_t(sum)) * fast::scale_of(a) * fast::scale_of(b)
                  : fast::rounded_total(sum, a, b);
}

// For any result, in any layout.
EXACT_INLINE void store_sum(const Work& work, int row, int column, int64_t sum, int64_t pitch) {
  const Matrix& out = work.product.out;
  if (work.carried) sum += work.carried[row * pitch + column];
  if (out.dtype == DType::int64) {
    *reinterpret_cast<int64_t*>(out.at(row, column)) = sum;
  } else if (out.dtype == DType::int32) {
    *reinterpret_cast<int32_t*>(out.at(row, column)) = sum;
  } else {
    // The rows after the last group have no columns to look up.
    const int a = work.largest[0][row], b = work.segments ? work.largest[1][column] : a;
    store_result(work.product, row, column, total_of(sum, a, b));
  }
}

// `Rows` rows by `Runs` runs of 8 adjacent columns, which start 32 columns apart.
template <int Rows, int Runs>
struct Totals {
  static constexpr int kColumns = 8 * Runs;
  // The upper bits of sums that outgrow an int32. They are rarely needed, so they stay in memory.
  using Carries = volatile int32_t[Rows * kColumns];

  uint32_t sums[Rows][kColumns];

  // add_segments(first, end) must add fast::on_grid(p) to each sum for each of those segments.
  template <class AddSegments>
  EXACT_INLINE void add_up(int segments, Carries& carries, AddSegments add_segments) {
    int count = lesser(segments, fast::kSegmentsInInt32);
    each([&](int, uint32_t& sum) { sum = -count * fast::kGridBits; });
    EXACT_KEEP_LOOP
    for (int i = 0; count < segments && i < Rows * kColumns; ++i) carries[i] = 0;
    EXACT_KEEP_LOOP
    for (int first = 0;;) {
      add_segments(first, first + count);
      if ((first += count) == segments) return;
      count = lesser(segments - first, fast::kSegmentsInInt32);
      each([&](int i, uint32_t& sum) {
        carries[i] = carries[i] + (int32_t(sum) >> 23);
        sum = sum % (1 << 23) - count * fast::kGridBits;
      });
    }
  }

  // row_of(i) is the tile's row for sums[i].
  template <class RowOf>
  EXACT_INLINE void store(const FastJob& job, const Work& work, const Carries& carries,
                          RowOf row_of, int column) {
    const Product& product = work.product;
    const int rows = product.rows, columns = product.columns;
    if (row_of(0) >= rows || column >= columns) return;
    const Matrix& out = product.out;
    const bool has_carries = work.segments > fast::kSegmentsInInt32;
    if (!has_carries && !work.carried && out.step_stride == 1 && columns % 8 == 0 &&
        (uintptr_t(out.data) | out.line_stride * out.element_bytes) % kPackBytes == 0) {
      if (out.dtype == DType::int32) return store_sums(product, row_of, column);
      if (out.dtype != DType::int64 && product.bias.line_stride == 0 && work.segments > 0) {
        if (!are_usual(work, row_of, column)) {
          round_in_place(work, row_of, column);
          return out.dtype == DType::float32
                     ? store_totals<float, true, true>(work, row_of, column)
                     : store_totals<BFloat16, true, true>(work, row_of, column);
        }
        if (out.dtype == DType::float32) return store_totals<float, true>(work, row_of, column);
        return product.bias.data ? store_totals<BFloat16, true>(work, row_of, column)
                                 : store_totals<BFloat16, false>(work, row_of, column);
      }
    }
    // A loop over memory keeps the code short. In halves, it fits a thread's default stack.
    constexpr int kHalf = Rows * kColumns / 2;
    volatile int32_t in_memory[kHalf];
    EXACT_UNROLL
    for (int first = 0; first < 2 * kHalf; first += kHalf) {
      EXACT_UNROLL
      for (int i = 0; i < kHalf; ++i) in_memory[i] = sums[(first + i) / kColumns][i % kColumns];
      EXACT_KEEP_LOOP
      for (int i = 0; i < kHalf; ++i) {
        const int row = row_of((first + i) / kColumns), own = column + offset(i % kColumns);
        if (row >= rows || own >= columns) continue;
        const int64_t upper = has_carries ? carries[first + i] * int64_t(1 << 23) : 0;
        store_sum(work, row, own, upper + in_memory[i], job.first.columns);
      }
    }
  }

 private:
  static EXACT_INLINE int offset(int j) { return j / 8 * 32 + j % 8; }

  template <class Visitor>
  EXACT_INLINE void each(Visitor visit) {
    EXACT_UNROLL
    for (int i = 0; i < Rows * kColumns; ++i) visit(i, sums[i / kColumns][i % kColumns]);
  }

  template <class WordOf>
  static EXACT_INLINE void store_words(char* to, WordOf word_of) {
    store_chunk(to, {{word_of(0), word_of(1), word_of(2), word_of(3)}});
  }

  static EXACT_INLINE uint32_t narrow_both(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return round_upper_half(low) >> 16 | (round_upper_half(high) & 0xffff0000);
#endif
  }

  template <class RowOf>
  EXACT_INLINE void store_sums(const Product& product, RowOf row_of, int column) const {
    EXACT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      char* to = product.out.data + 4 * (row_of(i) * product.out.line_stride + column);
      EXACT_UNROLL
      for (int j = 0; j < kColumns; j += 4) {
        if (row_of(i) < product.rows && column + offset(j) < product.columns)
          store_words(to + 4 * offset(j), [&](int k) { return sums[i][j + k]; });
      }
    }
  }

  template <class RowOf>
  static EXACT_INLINE int largest_of_row(const Work& work, RowOf row_of, int i) {
    return work.largest[0][row_of(i) < work.product.rows ? row_of(i) : 0];
  }

  static EXACT_INLINE Pack<int32_t, 8> largest_of_run(const Work& work, int column) {
    const int32_t* from = work.largest[1] + (column < work.product.columns ? column : 0);
    return *reinterpret_cast<const Pack<int32_t, 8>*>(from);
  }

  template <class RowOf>
  static EXACT_INLINE bool are_usual(const Work& work, RowOf row_of, int column) {
    bool all = true;
    EXACT_UNROLL
    for (int i = 0; i < Rows; ++i) all &= fast::is_usual(largest_of_row(work, row_of, i));
    EXACT_UNROLL
    for (int run = 0; run < Runs; ++run) {
      const Pack<int32_t, 8> largest = largest_of_run(work, column + 32 * run);
      EXACT_UNROLL
      for (int k = 0; k < 8; ++k) all &= fast::is_usual(largest.get(k));
    }
    return all;
  }

  // Turns each sum into the bits of its total, for lines of any size.
  template <class RowOf>
  EXACT_INLINE void round_in_place(const Work& work, RowOf row_of, int column) {
    EXACT_UNROLL
    for (int run = 0; run < Runs; ++run) {
      const Pack<int32_t, 8> largest = largest_of_run(work, opaque(column + 32 * run));
      EXACT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const int of_row = largest_of_row(work, row_of, i);
        EXACT_UNROLL
        for (int k = 0; k < 8; ++k) {
          uint32_t& sum = sums[i][8 * run + k];
          sum = bits_of(fast::rounded_total(int32_t(sum), of_row, largest.get(k)));
        }
      }
    }
  }

  template <class T, bool MayHaveBias, bool AreRounded = false, class RowOf>
  EXACT_INLINE void store_totals(const Work& work, RowOf row_of, int column) const {
    const Product& product = work.product;
    const int rows = product.rows, columns = product.columns;
    T* const out = reinterpret_cast<T*>(product.out.data);
    const int64_t pitch = product.out.line_stride;
    float of_rows[Rows];
    EXACT_UNROLL
    for (int i = 0; i < Rows; ++i) of_rows[i] = fast::scale_of(largest_of_row(work, row_of, i));
    EXACT_UNROLL
    for (int run = 0; run < Runs; ++run) {
      const int own = opaque(column + 32 * run);
      if (own >= columns) return;
      const Pack<int32_t, 8> largest = largest_of_run(work, own);
      float of_columns[8], bias[8];
      EXACT_UNROLL
      for (int k = 0; k < 8; ++k) of_columns[k] = fast::scale_of(largest.get(k)), bias[k] = -0.0f;
      if (MayHaveBias && product.bias.data) {
        EXACT_UNROLL
        for (int k = 0; k < 8; ++k) bias[k] = read_bias(product.bias, 0, own + k);
      }
      EXACT_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const auto value = [&](int k) {
          const uint32_t sum = sums[i][8 * run + k];
          const float total =
              AreRounded ? bit_cast<float>(sum) : float(int32_t(sum)) * of_rows[i] * of_columns[k];
          return MayHaveBias ? total + bias[k] : total;
        };
        if (row_of(i) >= rows) continue;
        char* to = reinterpret_cast<char*>(out + row_of(i) * pitch + own);
        if constexpr (std::is_same_v<T, BFloat16>) {
          store_words(to, [&](int k) { return narrow_both(value(2 * k), value(2 * k + 1)); });
        } else {
          store_words(to, [&](int k) { return bits_of(narrow<float>(value(k))); });
          store_words(to + 16, [&](int k) { return bits_of(narrow<float>(value(4 + k))); });
        }
      }
    }
  }
};

// Adds up the planes of a product whose segments were shared out.
struct AddPlanes {
  using Job = FastJob;
  static constexpr int kMostThreads = 256, kLeastBlocks = 4, kColumns = 4;

  static int64_t threads(const FastJob& job) {
    return job.loop.size * job.first.rows * ceil_div(job.first.columns, kColumns);
  }

  template <class Block>
  static EXACT_INLINE void run(const FastJob& job, const Block& block) {
    const uint32_t across = FastJob::count_of(job.first.columns, kColumns), rows = job.first.rows;
    const uint32_t thread = block.index() * kMostThreads + block.thread(), row = thread / across;
    if (row >= job.loop.size * rows) return;
    const uint32_t column = thread % across * kColumns;
    FastJob whole = job;
    whole.planes = nullptr;
    const Work work = whole.work({int32_t(row / rows), row % rows}, 1, column, kColumns, 0);
    const int32_t* from = job.planes + row * job.first.columns + column;
    int64_t sums[kColumns] = {};
    for (int part = 0; part < job.parts; ++part, from += job.results()) {
      EXACT_UNROLL
      for (int j = 0; j < kColumns; ++j) sums[j] += j < work.product.columns ? from[j] : 0;
    }
    EXACT_UNROLL
    for (int j = 0; j < kColumns; ++j) {
      if (j < work.product.columns) store_sum(work, 0, j, sums[j], 0);
    }
  }
};

}  // namespace exact::gpu
