// A tile's factors on their way through shared memory, 16 terms at a time and as they are stored.
// Half of the block copies a, and half b, in pieces of 4 terms of 4 lines.
#pragma once

#include "job.h"
#include "piece.h"

namespace exact::gpu {

inline constexpr int kTileThreads = 2 * kTileSide, kTermsOfStage = 16;

class Stage {
 public:
  using Elements = float[4][4];  // by term and line

  // Of the piece with lines 4 g to 4 g + 3 and terms 4 c to 4 c + 3. Neither neighbours in memory
  // nor neighbours in a warp's reads meet in a bank.
  static EXACT_INLINE int place(int side, bool is_along_memory, int g, int c) {
    return side * kTileSide + (is_along_memory ? 4 * g + c : 16 * c + (g ^ 2 * c));
  }

  template <class T, bool IsAlongMemory>
  EXACT_INLINE void read(Layout<T, IsAlongMemory>, int side, int g, int c, Elements& to) const {
    Piece<T, IsAlongMemory, 4, 4> piece;
    Slot own[sizeof(T)];
    EXACT_UNROLL
    for (size_t i = 0; i < sizeof(T); ++i) own[i] = slots_[i][place(side, IsAlongMemory, g, c)];
    memcpy(static_cast<void*>(&piece), own, sizeof(piece));
    EXACT_UNROLL
    for (int i = 0; i < 16; ++i) to[i / 4][i % 4] = piece.at(i % 4, i / 4);
  }

  EXACT_INLINE void read(const Matrix& matrix, int side, int g, int c, Elements& to) const {
    visit_layout(matrix, [&](auto layout) EXACT_LAMBDA { read(layout, side, g, c, to); });
  }

  // One of the four vectors of a piece that is whole and aligned.
  template <int Bytes>
  EXACT_INLINE void start_copy(int place, int i, const char* from) {
    uint32_t* to = vector_at<Bytes>(place, i);
#if __CUDA_ARCH__ >= 800
    const uint32_t address = __cvta_generic_to_shared(to);
    if constexpr (Bytes == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(address), "l"(from));
    }
#else
    using Vector = Pack<uint32_t, Bytes / 4>;
    *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
#endif
  }

  template <int Bytes>
  EXACT_INLINE void start_copies(int place, const char* from, int64_t stride) {
    EXACT_UNROLL
    for (int i = 0; i < 4; ++i, from += stride) start_copy<Bytes>(place, i, from);
  }

  EXACT_RARE void copy(int place, const Matrix& matrix, const char* from, int lines,
                       int64_t terms) {
    visit_layout(matrix, [&](auto layout) EXACT_LAMBDA {
      using T = typename decltype(layout)::Stored;
      Piece<T, layout.kIsAlongMemory, 4, 4> piece;
      piece.load(matrix, 0, from, lines, terms);
      Slot own[sizeof(T)];
      memcpy(own, &piece, sizeof(piece));
      EXACT_UNROLL
      for (size_t i = 0; i < sizeof(T); ++i) slots_[i][place] = own[i];
    });
  }

  // Zeros for one of those vectors.
  template <int Bytes>
  EXACT_INLINE void clear(int place, int i) {
    *reinterpret_cast<Pack<uint32_t, Bytes / 4>*>(vector_at<Bytes>(place, i)) = {};
  }

 private:
  template <int Bytes>
  EXACT_INLINE uint32_t* vector_at(int place, int i) {
    return slots_[i * Bytes / sizeof(Slot)][place].words + i * Bytes % sizeof(Slot) / 4;
  }

  using Slot = Pack<uint32_t, 4>;

  Slot slots_[4][kTileThreads];
};

// One thread's way through its lines of a factor.
template <bool Gathers>
class StageFiller {
 public:
  EXACT_INLINE StageFiller(const ProductJob& job, const Work& work, int thread)
      : matrix_(thread < kTileSide ? job.first.a : job.first.b), job_(job) {
    const Product& tile = work.product;
    const int side = thread / kTileSide, own = thread % kTileSide;
    const bool is_along = Gathers ? job.gather.is_along_memory : matrix_.is_along_memory();
    const int g = is_along ? own / 4 : own % 16, c = is_along ? own % 4 : own / 16;
    place_ = Stage::place(side, is_along, g, c);
    // Past the tile's edge, any lines will do.
    const int lines = int(side ? tile.columns : tile.rows), line = 4 * g < lines ? 4 * g : 0;
    next_ = side ? tile.b.at(line, 4 * c) : tile.a.at(line, 4 * c);
    lines_ = lines - line, terms_ = tile.terms - 4 * c;
    const bool has_vectors = lines_ >= 4 && job.factor_alignment[side] >= 4 * matrix_.element_bytes;
    whole_ = has_vectors ? (terms_ + kTermsOfStage - 4) / kTermsOfStage : 0;
    stage_stride_ = kTermsOfStage * matrix_.step_stride * matrix_.element_bytes;
    vector_stride_ =
        is_along ? matrix_.line_stride * matrix_.element_bytes : stage_stride_ / kTermsOfStage;
    if (Gathers && side == 0) {
      const Gather tables = work.gather.from(line, 4 * c);
      first_line_ = tables.lines - job.gather.lines, first_step_ = tables.steps - job.gather.steps;
    }
  }

  // Call it for each stage in turn, and on past the last.
  EXACT_INLINE void start(int number, int stages, bool is_float32, Stage& stage) {
    if (Gathers && place_ < kTileSide) {
      if (number < stages) is_float32 ? gather<16>(number, stage) : gather<8>(number, stage);
    } else if (__builtin_expect(number < whole_, 1)) {
      is_float32 ? stage.start_copies<16>(place_, next_, vector_stride_)
                 : stage.start_copies<8>(place_, next_, vector_stride_);
    } else if (number < stages) {
      stage.copy(place_, matrix_, next_, lines_, terms_ - int64_t(number) * kTermsOfStage);
    }
    next_ += stage_stride_;
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }

  template <int Count>
  EXACT_INLINE void wait_for_all_but() const {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Count) : "memory");
#endif
  }

 private:
  // The entries of a quad are equal, so vector i has entry i of both tables.
  template <int Bytes>
  EXACT_INLINE void gather(int number, Stage& stage) const {
    const Gather& tables = job_.gather;
    const auto lines = load_aligned<4>(tables.lines + first_line_);
    const auto steps = load_aligned<4>(tables.steps + first_step_ + number * kTermsOfStage);
    const int left = int(terms_) - number * kTermsOfStage;
    EXACT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const char* from = next_ + int64_t(lines.get(i) + steps.get(i)) * Bytes;
      i < left ? stage.start_copy<Bytes>(place_, i, from) : stage.clear<Bytes>(place_, i);
    }
  }

  const Matrix& matrix_;
  const ProductJob& job_;
  const char* next_;
  int64_t terms_, stage_stride_, vector_stride_;
  int place_, lines_, whole_;  // stages whose piece is whole and aligned
  int first_line_ = 0, first_step_ = 0;
};

}  // namespace exact::gpu
