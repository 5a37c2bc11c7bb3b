// The fast product on Intel's XMX units, from Arc B-series and Data Center Max on.
//
// Its tiles and threads are those of the portable kernel. Each of 16 sub-groups multiplies 16 rows
// by 32 columns, from a segment that all have brought into local memory.
#pragma once

#include "../gpu/fast/portable_tiles.h"
#include "block.h"

namespace exact::xpu {

namespace matrix = sycl::ext::oneapi::experimental::matrix;

struct XmxTiles {
  using Portable = gpu::PortableFastTiles;
  using Term = sycl::ext::oneapi::bfloat16;
  static constexpr int kRows = Portable::kRows, kColumns = Portable::kColumns;
  // The shape of one instruction.
  static constexpr int kM = 8, kN = 16, kK = 16, kSubGroup = 16;
  // b's words are by pair of terms, then by column. The sums later take their place.
  static constexpr int kPairs = fast::kSegment / 2, kWordsOfA = kRows * kPairs;
  static constexpr int kWords = kWordsOfA + kPairs * kColumns;

  template <class T, matrix::use Use, int Rows, int Columns,
            matrix::layout Layout = matrix::layout::dynamic>
  using Matrix = matrix::joint_matrix<sycl::sub_group, T, Use, Rows, Columns, Layout>;
  template <class T>
  using Sums = Matrix<T, matrix::use::accumulator, kM, kN>;

  gpu::TileJob tiles;
  sycl::local_accessor<gpu::Panel::Chunk> shared;

  static bool suits(const sycl::device& device) {
    using Combinations = sycl::ext::oneapi::experimental::info::device::matrix_combinations;
    if (!device.is_gpu() || !device.has(sycl::aspect::ext_intel_matrix)) return false;
    const auto all = device.get_info<Combinations>();
    return std::any_of(all.begin(), all.end(), [](const matrix::combination& own) {
      return own.atype == matrix::matrix_type::bf16 && own.ctype == matrix::matrix_type::fp32 &&
             (own.max_msize >= kM || own.msize == kM) && own.nsize == kN && own.ksize == kK;
    });
  }

  [[sycl::reqd_sub_group_size(kSubGroup)]] void operator()(sycl::nd_item<1> item) const {
    const gpu::Work work = tiles.work<kRows, kColumns>(item.get_group(0));
    if (work.product.rows <= 0) return;
    const uint32_t thread = item.get_local_id(0);
    const sycl::sub_group group = item.get_sub_group();
    const int row = group.get_group_linear_id() / 4 * 16;
    const int column = group.get_group_linear_id() % 4 * 32;
    uint32_t* const words = shared[0].words;
    const auto stage = [&](int side, int line, int chunk, gpu::Panel::Chunk terms) {
      for (int k = 0; k < 4; ++k) {
        const int pair = 4 * chunk + k;
        words[side == 0 ? line * kPairs + pair : kWordsOfA + pair * kColumns + line] =
            terms.words[k];
      }
    };

    Portable::Own totals;
    Portable::Own::Carries carries;
    totals.add_up(work.segments, carries, [&](int first, int end) {
      Sums<int32_t> sums[4];
      EXACT_UNROLL
      for (auto& own : sums) matrix::joint_matrix_fill(group, own, 0);
      for (int segment = first; segment < end; ++segment) {
        sycl::group_barrier(item.get_group());
        Portable::each_chunk(tiles.job, work, segment, 0, gpu::Panel::kChunks, thread, stage);
        sycl::group_barrier(item.get_group());
        add_segment(group, words + row * kPairs, words + kWordsOfA + column, sums);
      }
      sycl::group_barrier(item.get_group());
      EXACT_UNROLL
      for (int i = 0; i < 4; ++i) {
        uint32_t* to = words + (row + i / 2 * kM) * kColumns + column + i % 2 * kN;
        matrix::joint_matrix_store(group, sums[i], local<int32_t>(to), kColumns,
                                   matrix::layout::row_major);
      }
      sycl::group_barrier(item.get_group());
      const uint32_t* own =
          words + Portable::first_row(thread) * kColumns + Portable::first_column(thread);
      EXACT_UNROLL
      for (int i = 0; i < 32; ++i) totals.sums[i / 8][i % 8] += own[i / 8 * kColumns + i % 8];
    });
    const auto row_of = [&](int i) { return Portable::first_row(thread) + i; };
    totals.store(tiles.job, work, carries, row_of, Portable::first_column(thread));
  }

 private:
  template <class T>
  static sycl::raw_local_ptr<T> local(uint32_t* words) {
    return sycl::address_space_cast<sycl::access::address_space::local_space,
                                    sycl::access::decorated::no>(reinterpret_cast<T*>(words));
  }

  static EXACT_INLINE void add_segment(sycl::sub_group group, uint32_t* a, uint32_t* b,
                                       Sums<int32_t> (&sums)[4]) {
    Sums<float> p[4];
    EXACT_UNROLL
    for (auto& own : p) matrix::joint_matrix_fill(group, own, 0.0f);
    for (int pair = 0; pair < kPairs; pair += kK / 2) {
      Matrix<Term, matrix::use::a, kM, kK, matrix::layout::row_major> rows[2];
      Matrix<Term, matrix::use::b, kK, kN, matrix::layout::ext_intel_packed> columns[2];
      EXACT_UNROLL
      for (int i = 0; i < 2; ++i) {
        matrix::joint_matrix_load(group, rows[i], local<Term>(a + i * kM * kPairs + pair),
                                  2 * kPairs);
        matrix::joint_matrix_load(group, columns[i], local<Term>(b + pair * kColumns + i * kN),
                                  2 * kColumns);
      }
      EXACT_UNROLL
      for (int i = 0; i < 4; ++i)
        matrix::joint_matrix_mad(group, p[i], rows[i / 2], columns[i % 2], p[i]);
    }
    EXACT_UNROLL
    for (int i = 0; i < 4; ++i) {
      matrix::joint_matrix_apply(group, p[i], sums[i], [](float& value, int32_t& sum) {
        sum = uint32_t(sum) + fast::on_grid(value);
      });
    }
  }
};

}  // namespace exact::xpu
