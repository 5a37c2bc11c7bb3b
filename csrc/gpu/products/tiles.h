// The general kernel of a product: a block estimates a square tile of results in float64.
//
// Half of its threads load a, and half b. For each stage of 16 terms, thread 4 g + c of a half
// widens terms 4 c to 4 c + 3 of lines 4 g to 4 g + 3 into shared memory. Step s then multiplies
// the terms 4 c + s. A warp has one or two patches of 32 by 32 results, of which lane 4 g + c holds
// rows 4 g to 4 g + 3 and columns 8 c to 8 c + 7.
#pragma once

#include "piece.h"
#include "results.h"
#include "tensor_cores.h"

namespace exact::gpu {

inline constexpr int kTermsOfStage = 16;
// Between two updates of the totals, which keeps the error bound small.
inline constexpr int kStagesOfSum = 16;

template <int Side>
struct TileMemory {
  static constexpr int kThreads = 2 * Side, kPatches = Side / 64, kBuffers = Side / 64;
  using Step = DoublePair[2][kThreads];  // two pairs of lines for each thread

  union {
    Step stages[kBuffers][4];
    uint32_t magnitudes[4 * kPatches][8][kThreads];  // their upper halves
  };
  DoublePair totals[4 * kPatches][4][kThreads];  // by row; columns j and j + 4
  LineScale scales[2][Side];
};

// One thread's way through its lines of a factor, a stage ahead of the others' need.
class StageLoader {
 public:
  EXACT_INLINE StageLoader(const ProductJob& job, uint32_t index, int side, int thread,
                           bool magnitudes)
      : matrix_(side ? job.first.b : job.first.a),
        alignment_(job.factor_alignment[side]),
        kept_bits_(magnitudes ? Format<float>::kNan : ~0u) {
    const Product product = job.work(index).product;
    const int line = thread / 4 * 4, term = thread % 4 * 4;
    next_ = side ? product.b.at(line, term) : product.a.at(line, term);
    lines_ = int(side ? product.columns : product.rows) - line;
    terms_ = product.terms - term;
  }

  EXACT_INLINE void load() {
    visit_layout(matrix_, [&](auto stored, auto is_along) EXACT_LAMBDA {
      Piece<decltype(stored), decltype(is_along)::value, 4, 4> piece;
      piece.load(matrix_, alignment_, next_, lines_, terms_);
      memcpy(words_, &piece, sizeof(piece));
    });
    next_ += kTermsOfStage * matrix_.step_stride * matrix_.element_bytes;
    terms_ -= kTermsOfStage;
  }

  template <class Step>
  EXACT_INLINE void widen(Step* steps, int thread) {
    visit_layout(matrix_, [&](auto stored, auto is_along) EXACT_LAMBDA {
      Piece<decltype(stored), decltype(is_along)::value, 4, 4> piece;
      memcpy(static_cast<void*>(&piece), words_, sizeof(piece));
      EXACT_UNROLL
      for (int step = 0; step < 4; ++step) {
        double wide[4];
        EXACT_UNROLL
        for (int line = 0; line < 4; ++line) {
          const float element = bit_cast<float>(bits_of(piece.at(line, step)) & kept_bits_);
          summaries[line].add(element, wide[line] = element);
        }
        steps[step][0][thread] = {wide[0], wide[1]}, steps[step][1][thread] = {wide[2], wide[3]};
      }
    });
  }

  LineSummary summaries[4];

 private:
  const Matrix& matrix_;
  const int alignment_;
  const uint32_t kept_bits_;
  const char* next_;
  int lines_;
  int64_t terms_;
  uint32_t words_[16];
};

template <int Side, class Block>
class Tile {
  using Memory = TileMemory<Side>;
  static constexpr int kPatches = Memory::kPatches;

 public:
  EXACT_INLINE Tile(const ProductJob& job, Block block)
      : job_(job),
        block_(block),
        memory_(*reinterpret_cast<Memory*>(block.shared())),
        thread_(block.thread()) {}

  EXACT_INLINE void run() {
    EXACT_KEEP_LOOP
    for (bool is_tight = false;; is_tight = true) {
      add_up(is_tight);
      const Work work = job_.work(opaque(block_.index()));
      const OpenResults<Block> open(block_, store(work, is_tight));
      if (is_tight ||
          open.count() * kResultsForEachRepair <= work.product.rows * work.product.columns) {
        if (work.partials) return;
        return open.repair(job_, block_.index(), [&](int bit) EXACT_LAMBDA {
          return Position{uint8_t(row_of(bit / 8)), uint8_t(first_column() + bit % 8)};
        });
      }
    }
  }

 private:
  EXACT_INLINE int first_patch_row() const { return thread_ / Side * 32 * kPatches; }
  EXACT_INLINE int patch_column() const { return thread_ % Side / 32 * 32; }
  EXACT_INLINE int row_of(int i) const {
    return first_patch_row() + i / 4 * 32 + thread_ % 32 / 4 * 4 + i % 4;
  }
  EXACT_INLINE int first_column() const { return patch_column() + thread_ % 4 * 8; }

  // The terms, into `totals`, or with `is_tight` their magnitudes.
  EXACT_INLINE void add_up(bool is_tight) {
    const int side = thread_ / Side;
    const uint32_t index = opaque(block_.index());
    StageLoader loader(job_, index, side, thread_ % Side, is_tight);
    const int64_t terms = job_.work(index).product.terms;
    const int64_t stages = terms == 0 ? 1 : (terms + kTermsOfStage - 1) / kTermsOfStage;
    const auto prepare = [&](int64_t stage) EXACT_LAMBDA {
      if (stage < stages) loader.widen(memory_.stages[stage & (Memory::kBuffers - 1)], thread_);
      if (stage + 1 < stages) loader.load();
    };
    loader.load();
    clear_sums();
    for (int i = 0; !is_tight && i < 16 * kPatches; ++i) memory_.totals[i / 4][i % 4][thread_] = {};
    EXACT_KEEP_LOOP
    for (int64_t stage = Memory::kBuffers == 2 ? -1 : 0; stage < stages; ++stage) {
      if constexpr (Memory::kBuffers == 2) {
        // The two warps that share a tensor core prepare at different times, so it stays busy.
        EXACT_KEEP_LOOP
        for (int half = 0; half < 2; ++half) {
          if (half == side) prepare(stage + 1);
          if (stage < 0) continue;
          const auto* steps = memory_.stages[stage & 1] + 2 * half;
          multiply(steps[0]), multiply(steps[1]);
        }
      } else {
        prepare(stage);
        block_.sync();
        EXACT_UNROLL
        for (const auto& step : memory_.stages[0]) multiply(step);
      }
      block_.sync();
      if (!is_tight && stage >= 0 && ((stage + 1) % kStagesOfSum == 0 || stage + 1 == stages))
        move_to_totals();
    }
    is_tight ? move_to_magnitudes() : publish_scales(loader.summaries);
    block_.sync();
  }

  EXACT_INLINE void multiply(const typename Memory::Step& step) {
    const int lane = thread_ % 32, rows = first_patch_row(), columns = Side + patch_column();
#if __CUDA_ARCH__ >= 800
    const DoublePair low = step[0][columns + lane], high = step[1][columns + lane];
    const double b[] = {low.low, low.high, high.low, high.high};
#pragma unroll
    for (int i = 0; i < 2 * kPatches; ++i) {
      const DoublePair a = step[i % 2][rows + i / 2 * 32 + lane];
#pragma unroll
      for (int j = 0; j < 4; ++j) multiply_on_tensor_cores(sums_[i][j], a, b[j]);
    }
#else
    EXACT_KEEP_LOOP
    for (int c = 0; c < 4; ++c) {
      each_sum([&](int row, int column, double& sum) EXACT_LAMBDA {
        const DoublePair a = step[row / 2 % 2][rows + row / 4 * 32 + lane / 4 * 4 + c];
        const DoublePair b = step[column / 2 % 2][columns + lane % 4 * 8 + column / 4 * 4 + c];
        sum = libm::fma(row % 2 ? a.high : a.low, column % 2 ? b.high : b.low, sum);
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
    for (int row = 0; row < 4 * kPatches; ++row) {
      EXACT_UNROLL
      for (int column = 0; column < 8; ++column) visit(row, column, sum_at(row, column));
    }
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
    each_sum([&](int row, int column, double& sum) EXACT_LAMBDA {
      memory_.magnitudes[row][column][thread_] = bits_of(sum) >> 32;
    });
  }

  EXACT_INLINE void publish_scales(LineSummary (&summaries)[4]) {
    const Team<Block> quad(block_, {Memory::kThreads, 0, 2});
    LineSummary own;
    EXACT_UNROLL
    for (int line = 0; line < 4; ++line) {
      quad.merge(summaries[line]);
      if (line == thread_ % 4) own = summaries[line];
    }
    memory_.scales[thread_ / Side][thread_ % Side] = own.scale();
  }

  // Returns a bit for each open result, 8 to a row.
  EXACT_INLINE uint64_t store(const Work& work, bool is_tight) const {
    constexpr int kTermsOfSum = kStagesOfSum * kTermsOfStage;
    const int64_t terms = work.product.terms;
    const double depth = lesser(terms, kTermsOfSum) + terms / kTermsOfSum;
    LineScale columns[8];
    EXACT_UNROLL
    for (int j = 0; j < 8; ++j) columns[j] = memory_.scales[1][first_column() + j];
    uint64_t open = 0;
    EXACT_KEEP_LOOP
    for (int i = 0; i < 4 * kPatches; ++i) {
      const LineScale row = memory_.scales[0][row_of(i)];
      Bounded sums[8];
      EXACT_UNROLL
      for (int j = 0; j < 8; ++j) {
        const DoublePair total = memory_.totals[i][j % 4][thread_];
        const double size =
            is_tight ? bit_cast<double>(uint64_t(memory_.magnitudes[i][j][thread_]) << 32)
                     : columns[j].norm;
        sums[j] = Bounded::of(j < 4 ? total.low : total.high,
                              size * (is_tight ? kBoundSlack : row.norm),
                              row.quantum * columns[j].quantum, depth);
      }
      open |= uint64_t(store_results(work, job_.out_alignment, row_of(i), first_column(), sums))
              << 8 * i;
    }
    return open;
  }

  const ProductJob& job_;
  Block block_;
  Memory& memory_;
  const int thread_;
  double sums_[2 * kPatches][4][4];  // as the tensor cores hold them
};

template <int Side>
struct Tiles {
  using Job = ProductJob;
  static constexpr int kMostThreads = 2 * Side, kLeastBlocks = 128 / Side;
  static constexpr uint32_t kSharedBytes = sizeof(TileMemory<Side>);
  static_assert(repair_bytes(kMostThreads, Side* Side) <= kSharedBytes);

  template <class Block>
  static EXACT_INLINE void run(const Job& job, Block block) {
    if (!job.flags || is_flagged(job, block.index())) Tile<Side, Block>(job, block).run();
  }

 private:
  static EXACT_INLINE bool is_flagged(const Job& job, uint32_t index) {
    constexpr int kEach = Side / Job::kFlaggedSide;
    const int64_t down = (job.first.rows + Job::kFlaggedSide - 1) / Job::kFlaggedSide;
    const int64_t across = (job.first.columns + Job::kFlaggedSide - 1) / Job::kFlaggedSide;
    bool any = false;
    for (int i = 0; i < kEach * kEach; ++i) {
      const int64_t row = index % job.down * kEach + i % kEach;
      const int64_t column = index / job.down * kEach + i / kEach;
      any |= row < down && column < across && job.flags[column * down + row];
    }
    return any;
  }
};

}  // namespace exact::gpu
