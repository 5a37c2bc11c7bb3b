// The int8 path: its scratch memory, and the order of its kernels.
#include <tuple>

#include "../layout/fast_products.h"
#include "products/from_residues.cuh"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using gpu::ceil_div;

constexpr int64_t kMostScratchBytes = 768 << 20;
// Longer lines go in parts, whose residues add up, so that a block keeps enough lines.
constexpr int64_t kMostWholeTerms = 32768, kTermsOfPart = 8192;
static_assert(kMostWholeTerms <= ResidueJob::kMostTerms);

int64_t padded(int64_t lines) {
  return ceil_div(lines, Planes::kPaddedLines) * Planes::kPaddedLines;
}

ModuliChoices choices_for(const Product& product) {
  // A repair takes longer for a factor whose lines lie across memory.
  constexpr float kTolerated[] = {6e-5, 1.2e-4, 2.5e-4};
  const float tolerated = kTolerated[product.a.is_along_memory() + product.b.is_along_memory()];
  if (gpu::has_float32_factor(product)) return {10, 4, tolerated};
  return product.out.element_bytes == 4 ? ModuliChoices(8, 4, tolerated)
                                        : ModuliChoices(7, 3, tolerated);
}

class Int8Products {
 public:
  Int8Products(const ProductPlan& plan, bool is_hopper, DeviceStream stream)
      : plan_(plan),
        is_hopper_(is_hopper),
        launch_{stream},
        choices_(choices_for(plan.first)),
        loop_(plan.batch.empty() ? BatchLoop{1, 0, 0, 0, 0} : plan.batch[0]),
        most_terms_(plan.first.terms > kMostWholeTerms ? kTermsOfPart : plan.first.terms),
        most_{padded(plan.first.rows), padded(plan.first.columns)} {
    const int room = residues_.room = choices_.least + choices_.count - 1;
    const int64_t line_bytes = room * ceil_div(most_terms_, Planes::kSide) * Planes::kSide;
    const auto bytes = [&] {
      return (most_[0] + most_[1]) * (line_bytes + sizeof(RoundedLine)) +
             most_[0] * most_[1] * room +
             most_[0] * most_[1] / (ResidueJob::kTileSide * ResidueJob::kTileSide);
    };
    // With room for fewer than about 4096 lines, the blocks of results would not fill the device.
    const int64_t most_bytes = std::max(kMostScratchBytes, 4096 * line_bytes);
    for (int64_t cuts[] = {1, 1}; int64_t(bytes()) > most_bytes;) {
      const int side = most_[1] > most_[0];
      most_[side] = padded(ceil_div(side ? plan.first.columns : plan.first.rows, ++cuts[side]));
    }
    most_products_ = ceil_div(loop_.size, ceil_div(loop_.size, most_bytes / bytes()));
    char* next = plan.scratch(most_products_ * bytes() + sizeof(Choice));
    const auto take = [&](int64_t size) {
      return reinterpret_cast<uint8_t*>(std::exchange(next, next + most_products_ * size));
    };
    residues_.results = take(most_[0] * most_[1] * room);
    for (int side = 0; side < 2; ++side)
      residues_.factors[side].data = take(most_[side] * line_bytes);
    for (int side = 0; side < 2; ++side)
      lines_[side] = reinterpret_cast<RoundedLine*>(take(most_[side] * sizeof(RoundedLine)));
    Choice* choice = reinterpret_cast<Choice*>(take(0));
    trials_ = choice->trials, residues_.count = &choice->count, flags_ = take(0) + sizeof(Choice);
    std::copy_n(constants().moduli, kMostModuli, residues_.moduli);
  }

  void run() {
    launch_(TryModuli{}, {ProductJob(plan_.first, &loop_, 1), choices_, trials_},
            TryModuli::kTrials, TryModuli::kMostThreads, TryModuli::kSharedBytes);
    for (int64_t index = 0; index < plan_.batch_size();) {
      BatchLoop loop = loop_;
      loop.size = std::min(most_products_, loop_.size - index % loop_.size);
      const Product whole = plan_[index];
      for (int64_t row = 0; row < whole.rows; row += most_[0]) {
        for (int64_t column = 0; column < whole.columns; column += most_[1])
          run_block(ProductJob(whole.part(row, most_[0], column, most_[1]), &loop, 1));
      }
      index += loop.size;
    }
  }

 private:
  struct Choice {
    TryModuli::Chances trials[TryModuli::kTrials];
    int32_t count;
  };

  struct Constants {
    Modulus moduli[kMostModuli];
    NarrowResults<7> seven;
    NarrowResults<8> eight;
    WideResults wide[kMostModuli + 1];

    Constants() {
      for (int m = 0; m < kMostModuli; ++m)
        moduli[m] = Modulus(kModuli[m]), wide[m + 1] = WideResults(m + 1);
    }
  };

  static const Constants& constants() {
    static const Constants known;
    return known;
  }

  void run_block(ProductJob job) {
    const Product& product = job.first;
    residues_.batch = job.batch;
    for (int64_t first = 0; first < product.terms; first += most_terms_) {
      convert(job, first), residues_.adds = first > 0;
      (is_hopper_ ? multiply_residues_on_hopper : multiply_residues)(residues_, launch_.stream);
    }
    job.set_tile(FromResidues::kSide, FromResidues::kSide);
    const bool may_be_narrow = product.out.element_bytes == 2 &&
                               (!product.bias.data || product.bias.dtype == product.out.dtype);
    FromResidues::Job finish{job,
                             residues_,
                             {lines_[0], lines_[1]},
                             flags_,
                             may_be_narrow,
                             choices_.least,
                             constants().seven,
                             constants().eight,
                             {}};
    std::copy_n(constants().wide + choices_.least, choices_.count, finish.wide);
    launch_(FromResidues{}, finish, job.blocks(), FromResidues::kMostThreads,
            FromResidues::kSharedBytes);
    job.is_wanted = flags_;
    run_tiles(job, 1, plan_, launch_.stream);
  }

  // A factor that the last block had too is there already.
  void convert(const ProductJob& job, int64_t first_term) {
    ConversionJob own{job, {}, choices_, trials_, {lines_[0], lines_[1]}, {}, int32_t(first_term)};
    for (int side = 0; side < 2; ++side) {
      const int64_t lines = lines_of(job.first, side);
      const Held held{factor(job.first, side).data, lines, job.batch, first_term};
      residues_.factors[side].squares_down = padded(lines) / Planes::kSide;
      residues_.factors[side].squares_along =
          ceil_div(std::min(most_terms_, job.first.terms - first_term), Planes::kSide);
      // The results of the further padding are never read.
      const int64_t blocks = ceil_div(lines, ResidueJob::kTileSide) * ResidueJob::kTileSide /
                             ToResidues<false>::kLines;
      own.blocks[side] = std::exchange(held_[side], held) == held ? 0 : blocks;
    }
    own.residues = residues_;
    const auto launch = [&](auto kernel) {
      if (const uint32_t blocks = job.batch * (own.blocks[0] + own.blocks[1]))
        launch_(kernel, own, blocks, kernel.kMostThreads, kernel.kSharedBytes);
    };
    gpu::has_float32_factor(job.first) ? launch(ToResidues<true>{}) : launch(ToResidues<false>{});
  }

  using Held = std::tuple<const char*, int64_t, int64_t, int64_t>;

  const ProductPlan& plan_;
  const bool is_hopper_;
  const LaunchBlocks launch_;
  const ModuliChoices choices_;
  const BatchLoop loop_;
  const int64_t most_terms_;
  int64_t most_[2], most_products_;  // rows and columns of a block, and its products
  ResidueJob residues_{};
  RoundedLine* lines_[2];
  TryModuli::Chances* trials_;
  uint8_t* flags_;
  Held held_[2] = {};
};

// The int8 products on any card from Ampere on. A block has a square of results, and a warp 32 rows
// by 64 columns of it.
struct MultiplyResidues {
  using Job = ResidueJob;
  static constexpr int kMostThreads = 256, kLeastBlocks = 2;
  using Stage = uint8_t[2][Planes::kSquareBytes];
  static constexpr uint32_t kSharedBytes = 2 * sizeof(Stage);

  static __device__ __forceinline__ void run(const Job& job, Block block) {
#if __CUDA_ARCH__ >= 800
    Stage* stages = reinterpret_cast<Stage*>(block.shared());
    const Planes* planes = job.factors;
    const uint32_t down = block.index() % planes[0].squares_down;
    const uint32_t rest = block.index() / planes[0].squares_down;
    const uint32_t across = rest % planes[1].squares_down, plane = rest / planes[1].squares_down;
    const uint32_t modulus = plane % job.room;
    if (modulus >= *job.count) return;
    const auto start_copy = [&](uint32_t square) EXACT_LAMBDA {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int side = i / 4, offset = (i % 4 * kMostThreads + block.thread()) * 16;
        const uint8_t* from = planes[side].first_square(plane, side ? across : down);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                         uint32_t(__cvta_generic_to_shared(stages[square % 2][side] + offset))),
                     "l"(from + square * Planes::kSquareBytes + offset)
                     : "memory");
      }
    };
    const int warp = block.thread() / 32, g = block.thread() % 32 / 4, c = block.thread() % 4;
    const int row = warp / 2 * 32, column = warp % 2 * 64;
    uint32_t sums[2][32] = {};
    start_copy(0);
    for (uint32_t square = 0; square < planes[0].squares_along; ++square) {
      asm volatile("cp.async.wait_all;" ::: "memory");
      block.sync();
      if (square + 1 < planes[0].squares_along) start_copy(square + 1);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto chunk = [&](int side, int line) EXACT_LAMBDA {
          return *reinterpret_cast<const uint4*>(stages[square % 2][side] +
                                                 Planes::offset(line + g, 2 * c + half));
        };
        const uint4 a[] = {chunk(0, row), chunk(0, row + 8), chunk(0, row + 16),
                           chunk(0, row + 24)};
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const uint4 b = chunk(1, column + 8 * j);
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            const uint4 upper = a[2 * i], lower = a[2 * i + 1];
            multiply(sums[i] + 4 * j, {upper.x, lower.x, upper.y, lower.y}, b.x, b.y);
            multiply(sums[i] + 4 * j, {upper.z, lower.z, upper.w, lower.w}, b.z, b.w);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i)
      job.store(plane / job.room, modulus, down * Planes::kSide + row + 16 * i,
                across * Planes::kSide + column, sums[i]);
#endif
  }

  static __device__ __forceinline__ void multiply(uint32_t* sums, uint4 a, uint32_t b0,
                                                  uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  }
};

}  // namespace

void multiply_residues(const ResidueJob& job, DeviceStream stream) {
  LaunchBlocks{stream}(
      MultiplyResidues{}, job,
      job.batch * job.room * job.factors[0].squares_down * job.factors[1].squares_down,
      MultiplyResidues::kMostThreads, MultiplyResidues::kSharedBytes);
}

void run_int8(const ProductPlan& plan, bool uses_hopper_instructions, DeviceStream stream) {
  Int8Products(plan, uses_hopper_instructions, stream).run();
}

}  // namespace exact::cuda
