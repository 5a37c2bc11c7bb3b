// The general kernel of a product: a block estimates a square tile of results in float64.
//
// Each of its four warps has a patch of 32 by 32, of which lane 4 g + c holds rows 4 g to 4 g + 3
// and columns 8 c to 8 c + 7. Three blocks share a multiprocessor, so that one's loads, rounding
// and repairs overlap the others' arithmetic.
#pragma once

#include "parts.h"
#include "stages.h"
#include "tensor_cores.h"

namespace exact::gpu {

struct TileMemory {
  static constexpr int kStages = 3;

  union {
    Stage stages[kStages];
    uint32_t magnitudes[4][8][kTileThreads];   // their upper halves
    uint32_t has_rounded[4][8][kTileThreads];  // the last addition of a finer product
  };
  DoublePair totals[4][4][kTileThreads];  // by row; columns j and j + 4
  LineScale scales[2][kTileSide];
};

template <class Block, bool Gathers, bool IsFine = false>
class Tile {
 public:
  EXACT_INLINE Tile(const ProductJob& job, Block block)
      : job_(job),
        block_(block),
        memory_(*reinterpret_cast<TileMemory*>(block.shared_in_register())),
        thread_(block.thread()) {}

  EXACT_INLINE void run() {
    EXACT_KEEP_LOOP
    for (bool is_tight = false;; is_tight = true) {
      add_up(is_tight);
      const Work work = job_.work(opaque(block_.index()));
      const OpenResults<Block> open(block_, store(work, is_tight));
      const int results = work.product.rows * work.product.columns;
      const bool are_few = open.count() * kResultsForEachRepair <= results;
      if (work.partials && (is_tight || are_few)) return;
      if (are_few) return repair(open);
      const bool may_split = !work.partials && open.count() * kResultsForFinerProduct > results &&
                             suits_finer_product(work);
      if (may_split && (is_tight || (!Gathers && !has_small_terms())))
        return Tile<Block, Gathers, true>::run_finer(job_, block_);
      if (is_tight) return repair(open);
    }
  }

  // Three products, of which the last is exact and stays apart until it is done.
  static EXACT_RARE void run_finer(const ProductJob& job, Block block) {
    Tile own(job, block);
    EXACT_KEEP_LOOP
    for (own.pass_ = 0; own.pass_ < 3; ++own.pass_) own.add_up(own.pass_ == 2);
    own.repair(OpenResults<Block>(block, own.store(job.work(block.index()), false)));
  }

 private:
  EXACT_INLINE void repair(const OpenResults<Block>& open) const {
    open.repair(job_, block_.index(), [&](int bit) EXACT_LAMBDA {
      return Position{uint8_t(first_row() + bit / 8), uint8_t(first_column() + bit % 8)};
    });
  }

  EXACT_INLINE bool suits_finer_product(const Work& work) const {
    const bool is_column = thread_ >= kTileSide;
    const int line = thread_ % kTileSide;
    const bool exists = line < (is_column ? work.product.columns : work.product.rows);
    return !block_.any(exists && !LineGrid::suits(memory_.scales[is_column][line].norm), 7) &&
           work.product.terms >= 32;
  }

  // Whether the magnitudes would give a far tighter bound than the norms, by a look at one result.
  EXACT_INLINE bool has_small_terms() const {
    struct Size {
      double sum = 0;

      EXACT_INLINE void merge(Size other) { sum += other.sum; }
    } size;
    const Product tile = job_.work(opaque(block_.index())).product;
    const int column = tile.columns - 1;
    for (int64_t k = thread_; k < tile.terms; k += kTileThreads)
      size.sum += libm::fabs(double(tile.a.read(0, k)) * tile.b.read(column, k));
    Team<Block>(block_, {kTileThreads, 0, 7}).merge(size);
    return 64 * size.sum <= memory_.scales[0][0].norm * memory_.scales[1][column].norm;
  }

  // Between two updates of the totals, which keeps the error bound small. Half as many stages take
  // 4% longer, and save about as much in repairs.
  static constexpr int kStagesOfSum = 16, kTermsOfSum = kStagesOfSum * kTermsOfStage;

  EXACT_INLINE int lane() const { return thread_ % 32; }
  EXACT_INLINE int patch_row() const { return thread_ / 64 * 32; }
  EXACT_INLINE int patch_column() const { return thread_ % 64 / 32 * 32; }
  EXACT_INLINE int first_row() const { return patch_row() + lane() / 4 * 4; }
  EXACT_INLINE int first_column() const { return patch_column() + lane() % 4 * 8; }
  // The warps on the diagonal summarise their rows, and the others their columns.
  EXACT_INLINE bool summarises_rows() const { return patch_row() == patch_column(); }

  // The terms, into `totals`. Their magnitudes stay apart, as do the high parts of a finer product.
  EXACT_INLINE void add_up(bool stays_apart) {
    constexpr int kStages = TileMemory::kStages;
    const Work work = job_.work(opaque(block_.index()));
    StageFiller<Gathers> filler(job_, work, thread_);
    clear_sums();
    for (int i = 0; (IsFine ? pass_ == 0 : !stays_apart) && i < 16; ++i)
      memory_.totals[i / 4][i % 4][thread_] = {};
    LineSummary summaries[4];
    const int stages = (work.product.terms + kTermsOfStage - 1) / kTermsOfStage;
    const auto is_float32 = [&](auto a, auto b) EXACT_LAMBDA {
      return thread_ < kTileSide ? is_wide(a) : is_wide(b);
    };
    EXACT_KEEP_LOOP
    for (int stage = 0; stage < kStages - 1; ++stage)
      filler.start(stage, stages, is_float32(job_.first.a, job_.first.b), memory_.stages[stage]);

    int stage = 0, turn = kStages - 1;
    EXACT_KEEP_LOOP
    while (stage < stages) {
      const int end = stays_apart ? stages : int(lesser(stages, stage + kStagesOfSum));
      visit_layouts([&](const auto& a, const auto& b) EXACT_LAMBDA {
        EXACT_KEEP_LOOP
        for (; stage < end; ++stage) {
          filler.template wait_for_all_but<kStages - 2>(), block_.sync();
          filler.start(stage + kStages - 1, stages, is_float32(a, b), memory_.stages[turn]);
          turn = turn + 1 == kStages ? 0 : turn + 1;
          multiply(memory_.stages[turn], a, b, stays_apart, summaries);
        }
      });
      if (!stays_apart) move_to_totals();
    }
    block_.sync();
    if constexpr (IsFine) {
      if (stays_apart) add_high_parts();
    } else {
      stays_apart ? move_to_magnitudes() : publish_scales(summaries);
    }
    block_.sync();
  }

  static EXACT_INLINE bool is_wide(const Matrix& matrix) { return matrix.element_bytes == 4; }
  template <class T, bool IsAlongMemory>
  static EXACT_INLINE bool is_wide(Layout<T, IsAlongMemory>) {
    return sizeof(T) == 4;
  }

  // Tensor cores would wait for the branches, so they get a loop for each pair of layouts.
  template <class Visitor>
  EXACT_INLINE void visit_layouts(Visitor visit) const {
#if __CUDA_ARCH__ >= 800
    if constexpr (IsFine) return visit(Gathers ? job_.first.b : job_.first.a, job_.first.b);
    if constexpr (!IsFine)
      visit_layout(job_.first.b, [&](auto b) EXACT_LAMBDA {
        if constexpr (Gathers) {
          visit(b, b);
        } else {
          visit_layout(job_.first.a, [&](auto a) EXACT_LAMBDA {
            using A = typename decltype(a)::Stored;
            using B = typename decltype(b)::Stored;
            if constexpr (std::is_same_v<A, B> || sizeof(A) != sizeof(B)) visit(a, b);
          });
        }
      });
#else
    visit(Gathers ? job_.first.b : job_.first.a, job_.first.b);
#endif
  }

  template <class A, class B>
  EXACT_INLINE void multiply(const Stage& stage, const A& layout_a, const B& layout_b,
                             bool is_tight, LineSummary (&summaries)[4]) {
    const auto read = [&](int side, int lane, Stage::Elements& to) EXACT_LAMBDA {
      side ? stage.read(layout_b, 1, (patch_column() + lane) / 4, lane % 4, to)
           : stage.read(layout_a, 0, (patch_row() + lane) / 4, lane % 4, to);
      if constexpr (IsFine) {
        const auto part = pass_ == side        ? LineGrid::kLow
                          : side && pass_ == 0 ? LineGrid::kWhole
                                               : LineGrid::kHigh;
        EXACT_UNROLL
        for (int i = 0; i < 16; ++i) {
          const int line = ((side ? patch_column() : patch_row()) + lane) / 4 * 4 + i % 4;
          to[i / 4][i % 4] =
              LineGrid::of(memory_.scales[side][line].norm).part(to[i / 4][i % 4], part);
        }
      }
    };
    Stage::Elements a, b;
    read(0, lane(), a), read(1, lane(), b);
    if (__builtin_expect(!IsFine && is_tight, 0)) {
      EXACT_UNROLL
      for (int i = 0; i < 16; ++i) {
        a[i / 4][i % 4] = libm::fabs(opaque(a[i / 4][i % 4]));
        b[i / 4][i % 4] = libm::fabs(opaque(b[i / 4][i % 4]));
      }
    }
    // Without a branch, this fills the gaps between the tensor cores' instructions.
    EXACT_UNROLL
    for (int i = 0; i < 16; ++i)
      summaries[i % 4].add(summarises_rows() ? a[i / 4][i % 4] : b[i / 4][i % 4]);
#if __CUDA_ARCH__ >= 800
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int term = i / 8, pair = i / 4 % 2, j = i % 4;
      multiply_on_tensor_cores(sums_[pair][j], {a[term][2 * pair], a[term][2 * pair + 1]},
                               b[term][j]);
    }
#else
    EXACT_KEEP_LOOP
    for (int c = 0; c < 4; ++c) {
      Stage::Elements right;
      read(0, lane() / 4 * 4 + c, a), read(1, lane() % 4 * 8 + c, b),
          read(1, lane() % 4 * 8 + 4 + c, right);
      each_sum([&](int row, int column, double& sum) EXACT_LAMBDA {
        for (int term = 0; term < 4; ++term) {
          const float x = a[term][row], y = (column < 4 ? b : right)[term][column % 4];
          const bool drops_signs = !IsFine && is_tight;
          sum = libm::fma(double(drops_signs ? libm::fabs(x) : x),
                          double(drops_signs ? libm::fabs(y) : y), sum);
        }
      });
    }
#endif
  }

  EXACT_INLINE double& sum_at(int row, int column) {
    return sums_[row / 2][column % 4][row % 2 * 2 + column / 4];
  }

  template <class Visitor>
  EXACT_INLINE void each_sum(Visitor visit) {
    EXACT_UNROLL
    for (int i = 0; i < 32; ++i) visit(i / 8, i % 8, sum_at(i / 8, i % 8));
  }

  EXACT_INLINE void clear_sums() {
    each_sum([](int, int, double& sum) EXACT_LAMBDA { sum = 0; });
  }

  EXACT_INLINE void move_to_totals() {
    each_sum([&](int row, int column, double& sum) EXACT_LAMBDA {
      if (column >= 4) return;
      DoublePair& total = memory_.totals[row][column][thread_];
      total = {total.low + sum, total.high + sum_at(row, column + 4)};
    });
    clear_sums();
  }

  // What that drops is within kBoundSlack.
  EXACT_INLINE void move_to_magnitudes() {
    each_sum([&](int row, int column, double& sum)
                 EXACT_LAMBDA { memory_.magnitudes[row][column][thread_] = bits_of(sum) >> 32; });
  }

  EXACT_INLINE void add_high_parts() {
    each_sum([&](int row, int column, double& sum) EXACT_LAMBDA {
      DoublePair& pair = memory_.totals[row][column % 4][thread_];
      double& total = column < 4 ? pair.low : pair.high;
      const auto both = two_sum(total, sum);
      total = both.sum, memory_.has_rounded[row][column][thread_] = both.error != 0;
    });
  }

  EXACT_INLINE void publish_scales(LineSummary (&summaries)[4]) {
    const LineScale own = merge_in_quad(block_, summaries).scale();
    memory_.scales[!summarises_rows()][patch_column() + lane()] = own;
  }

  // Returns a bit for each open result, 8 to a row.
  EXACT_INLINE uint32_t store(Work work, bool is_tight) const {
    const int64_t terms = work.product.terms;
    const double depth = lesser(terms, kTermsOfSum) + terms / kTermsOfSum;
    LineScale columns[8];
    EXACT_UNROLL
    for (int j = 0; j < 8; ++j) columns[j] = memory_.scales[1][first_column() + j];
    if constexpr (Gathers) {  // beside finite factors, an absent term is as good as a zero
      bool are_finite = true;
      EXACT_UNROLL
      for (int j = 0; j < 8; ++j) are_finite &= columns[j].norm < 0x1p160;
      work.product.hiding.in_a &= !are_finite;
    }
    uint32_t open = 0;
    EXACT_KEEP_LOOP
    for (int i = 0; i < 4; ++i) {
      const LineScale row = memory_.scales[0][first_row() + i];
      Bounded sums[8];
      EXACT_UNROLL
      for (int j = 0; j < 8; ++j) {
        const DoublePair total = memory_.totals[i][j % 4][thread_];
        const double size =
            is_tight ? bit_cast<double>(uint64_t(memory_.magnitudes[i][j][thread_]) << 32)
                     : columns[j].norm;
        sums[j] =
            Bounded::of(j < 4 ? total.low : total.high, size * (is_tight ? kBoundSlack : row.norm),
                        row.last_bit + columns[j].last_bit, depth);
        if constexpr (IsFine) {
          const double rest = LineGrid::rest(LineGrid::of(row.norm), LineGrid::of(columns[j].norm),
                                             libm::sqrt(double(terms)));
          sums[j] = LineGrid::total(sums[j].value, memory_.has_rounded[i][j][thread_], rest,
                                    row.last_bit + columns[j].last_bit, depth);
        }
      }
      open |= store_results(work, job_.out_alignment, first_row() + i, first_column(), sums,
                            &job_.hints)
              << 8 * i;
    }
    return open;
  }

  const ProductJob& job_;
  Block block_;
  TileMemory& memory_;
  const uint32_t thread_;
  int pass_ = 0;          // of a finer product
  double sums_[2][4][4];  // as the tensor cores hold them
};

template <bool Gathers>
struct Tiles {
  using Job = ProductJob;
  static constexpr int kMostThreads = kTileThreads, kLeastBlocks = 3;
  static constexpr uint32_t kSharedBytes = sizeof(TileMemory);
  static_assert(repair_bytes(kMostThreads, kTileSide* kTileSide) <= kSharedBytes);

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    if (!job.is_wanted || job.is_wanted[block.index()]) Tile<Block, Gathers>(job, block).run();
  }
};

}  // namespace exact::gpu
