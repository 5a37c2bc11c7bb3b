// Products that are bound by reading b, whose elements go from memory straight to registers. A
// block has a few rows by 32 columns, and its four warps share the terms. Lane 4 g + c loads
// columns 4 g to 4 g + 3.
#pragma once

#include "parts.h"
#include "piece.h"

namespace exact::gpu {

// T and IsAlongMemory are b's.
template <class T, bool IsAlongMemory, int Rows>
struct ReadingColumns {
  using Job = ProductJob;
  static constexpr int kRows = Rows, kColumns = 32, kWarps = 4;
  static constexpr int kMostThreads = 32 * kWarps, kLeastBlocks = 4;
  static constexpr int kRun = kPackBytes / sizeof(T), kGroups = 2;
  using Columns = Piece<T, IsAlongMemory, 4, kRun, kGroups>;
  using Row = float[Columns::kTerms];
  static constexpr int kTermsOfBlock = kWarps * Columns::kTermsOfQuad;
  // Reading float32 leaves the time to add up the terms' magnitudes too, for a tight bound.
  static constexpr bool kIsTight = sizeof(T) == 4;

  using Estimates = Bounded[kWarps][kRows][kColumns];
  static constexpr uint32_t kExchangeBytes = 2 * kMostThreads * kExchangeWords * 4;
  static constexpr uint32_t kSharedBytes = kExchangeBytes + sizeof(Estimates);

  template <class Block>
  static EXACT_INLINE Estimates& estimates(Block block) {
    return *reinterpret_cast<Estimates*>(block.shared() + kExchangeBytes / 4);
  }

  // Calls use(row, columns) for each piece of this thread's terms, and returns the depth of a sum
  // that adds each piece apart.
  template <class Block, class Use>
  static EXACT_INLINE double read(const Job& job, Block block, Use use) {
    const int g = block.thread() % 32 / 4, c = block.thread() % 4;
    const int start = block.thread() / 32 * Columns::kTermsOfQuad + c * kRun;
    const Product product = job.work(block.index()).product;
    const Matrix &a = job.first.a, &b = job.first.b;
    const char* of_a = product.a.at(lesser(g, product.rows - 1), start);
    const char* of_b = product.b.at(4 * g, start);
    const int columns_left = int(product.columns) - 4 * g;
    const int a_alignment = a.is_along_memory() ? job.factor_alignment[0] : 0;
    for (int64_t left = product.terms - start; left + c * kRun > 0; left -= kTermsOfBlock) {
      Columns columns;
      columns.load(b, job.factor_alignment[1], of_b, columns_left, left);
      Row row;
      visit_short_float(a.dtype, [&](auto stored) EXACT_LAMBDA {
        Piece<decltype(stored), true, 1, kRun, kGroups> piece;
        piece.load(a, a_alignment, of_a, 1, left);
        EXACT_UNROLL
        for (int t = 0; t < Columns::kTerms; ++t) row[t] = piece.at(0, t);
      });
      of_a += kTermsOfBlock * a.step_stride * a.element_bytes;
      of_b += kTermsOfBlock * b.step_stride * sizeof(T);
      use(row, columns);
    }
    return Columns::kTermsOfQuad + product.terms / kTermsOfBlock + 1;
  }

  // Once each warp has written its estimates.
  template <class Block>
  static EXACT_INLINE void finish(const Job& job, Block block) {
    block.sync();
    const int row = block.thread() / (kColumns / 2), column = block.thread() % (kColumns / 2) * 2;
    Bounded sums[2] = {};
    EXACT_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (row < kRows)
        sums[i] = merge_parts(&estimates(block)[0][row][column + i], kWarps, kRows * kColumns);
    }
    const uint32_t open =
        store_results(job.work(opaque(block.index())), job.out_alignment, row, column, sums);
    if (job.partials) return;
    OpenResults<Block>(block, open).repair(job, block.index(), [=](int bit) EXACT_LAMBDA {
      return Position{uint8_t(row), uint8_t(column + bit)};
    });
  }
};

// With no matrix unit, which would spend seven eighths of its time on nothing.
template <class T, bool IsAlongMemory>
struct SingleRow : ReadingColumns<T, IsAlongMemory, 1> {
  using Base = ReadingColumns<T, IsAlongMemory, 1>;

  struct Column {
    double total = 0, magnitude = 0;
    LineSummary summary;

    EXACT_INLINE void merge(const Column& other) {
      total += other.total, magnitude += other.magnitude, summary.merge(other.summary);
    }
  };

  template <class Block>
  static EXACT_INLINE void run(const ProductJob& job, Block block) {
    Column columns[4];
    LineSummary of_row;
    const double depth =
        Base::read(job, block, [&](const auto& row, const auto& piece) EXACT_LAMBDA {
          double sums[4] = {};
          EXACT_UNROLL
          for (int t = 0; t < Base::Columns::kTerms; ++t) {
            const double own = row[t];
            of_row.add(row[t]);
            EXACT_UNROLL
            for (int i = 0; i < 4; ++i) {
              const double other = piece.at(i, t);
              columns[i].summary.add(piece.at(i, t)), sums[i] = libm::fma(other, own, sums[i]);
              if (Base::kIsTight)
                columns[i].magnitude =
                    libm::fma(libm::fabs(other), libm::fabs(own), columns[i].magnitude);
            }
          }
          EXACT_UNROLL
          for (int i = 0; i < 4; ++i) columns[i].total += sums[i];
        });
    Team<Block>(block, {Base::kMostThreads, 0, 2}).merge(of_row);
    const Column own = merge_in_quad(block, columns);
    const LineScale row = of_row.scale(), column = own.summary.scale();
    const double magnitude = Base::kIsTight ? own.magnitude * kBoundSlack : row.norm * column.norm;
    Base::estimates(block)[block.thread() / 32][0][block.thread() % 32] =
        Bounded::of(own.total, magnitude, row.last_bit + column.last_bit, depth);
    Base::finish(job, block);
  }
};

template <class Kernel, class Launch>
void launch_reading(ProductJob job, int processors, const ProductPlan& plan, const Launch& launch) {
  job.set_tile(Kernel::kRows, Kernel::kColumns);
  const int64_t parts =
      std::min(processors * Kernel::kLeastBlocks / job.blocks(), job.first.terms / 256);
  job.set_parts(std::clamp<int64_t>(parts, 1, 64), Kernel::kTermsOfBlock);
  launch_in_parts<Kernel>(job, plan, launch);
}

}  // namespace exact::gpu
