// The int8 path: its scratch memory, and the order of its kernels.
#include "products/from_residues.cuh"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using gpu::ceil_div;

// With room for fewer than about 4096 lines, the blocks of results would not fill the device.
int64_t most_scratch_bytes(int64_t terms) { return std::max<int64_t>(512 << 20, terms << 15); }

int64_t padded(int64_t lines) {
  return ceil_div(lines, Planes::kPaddedLines) * Planes::kPaddedLines;
}

template <int Count>
class Int8Products {
 public:
  Int8Products(const ProductPlan& plan, bool is_hopper, DeviceStream stream)
      : plan_(plan),
        is_hopper_(is_hopper),
        stream_(stream),
        squares_(ceil_div(plan.first.terms, Planes::kSide)),
        most_{padded(plan.first.rows), padded(plan.first.columns)} {
    const int64_t line_bytes = Count * squares_ * Planes::kSide + sizeof(RoundedLine);
    const auto bytes = [&] {
      return (most_[0] + most_[1]) * line_bytes + most_[0] * most_[1] * Count +
             most_[0] * most_[1] / (ResidueJob::kTileSide * ResidueJob::kTileSide);
    };
    for (int64_t cuts[] = {1, 1}; bytes() > most_scratch_bytes(plan.first.terms);) {
      const int side = most_[1] > most_[0];
      most_[side] = padded(ceil_div(side ? plan.first.columns : plan.first.rows, ++cuts[side]));
    }
    char* next = plan.scratch(bytes());
    const auto take = [&](int64_t size) {
      return reinterpret_cast<uint8_t*>(std::exchange(next, next + size));
    };
    residues_.results = take(most_[0] * most_[1] * Count);
    for (int side = 0; side < 2; ++side) {
      residues_.factors[side].data = take(most_[side] * Count * squares_ * Planes::kSide);
      lines_[side] = reinterpret_cast<RoundedLine*>(take(most_[side] * sizeof(RoundedLine)));
    }
    flags_ = take(0);
    residues_.count = Count;
    for (int m = 0; m < Count; ++m) residues_.moduli[m] = Modulus::of(kModuli[m]);
  }

  void run() {
    for (int64_t index = 0; index < plan_.batch_size(); ++index) {
      const Product whole = plan_[index];
      for (int64_t row = 0; row < whole.rows; row += most_[0]) {
        for (int64_t column = 0; column < whole.columns; column += most_[1])
          run_block(ProductJob(whole.part(row, most_[0], column, most_[1]), nullptr, 0));
      }
    }
  }

 private:
  void run_block(ProductJob product) {
    const LaunchBlocks launch{stream_};
    convert(product);
    (is_hopper_ ? multiply_residues_on_hopper : multiply_residues)(residues_, stream_);

    using Finish = FromResidues<Count>;
    product.set_tile(Finish::kSide, Finish::kSide);
    typename Finish::Job job{product, residues_, {lines_[0], lines_[1]}, flags_};
    job.set_constants();
    launch(Finish{}, job, product.blocks(), Finish::kMostThreads, Finish::kSharedBytes);

    product.is_wanted = flags_;
    run_tiles(product, 1, plan_, stream_);
  }

  // A factor that the last block had too is there already.
  void convert(const ProductJob& product) {
    uint32_t blocks[2];
    for (int side = 0; side < 2; ++side) {
      const char* data = side ? product.first.b.data : product.first.a.data;
      const int64_t lines = side ? product.first.columns : product.first.rows;
      const bool is_new = std::exchange(held_[side], {data, lines}) != std::pair(data, lines);
      residues_.factors[side].squares_down = padded(lines) / Planes::kSide;
      residues_.factors[side].squares_along = squares_;
      // The results of the further padding are never read.
      blocks[side] = is_new * ceil_div(lines, ResidueJob::kTileSide) * ResidueJob::kTileSide /
                     ToResidues::kLines;
    }
    ToResidues::Job job{product, residues_, {lines_[0], lines_[1]}, {}, blocks[0], 1};
    for (int m = 0; m < Count; ++m) {
      job.offsets[m] = kModuli[m] - 1 - ~(1u << 31) % kModuli[m];
      job.largest_norm *= kModuli[m];
    }
    // 0.69² is 0.476, and rounding adds at most 128 to a norm. An element must fit in an int32.
    job.largest_norm = std::min(0.69 * std::sqrt(job.largest_norm), 0x1.fep30);
    if (blocks[0] + blocks[1] == 0) return;
    LaunchBlocks{stream_}(ToResidues{}, job, blocks[0] + blocks[1], ToResidues::kMostThreads,
                          ToResidues::kSharedBytes);
  }

  const ProductPlan& plan_;
  const bool is_hopper_;
  const DeviceStream stream_;
  const int64_t squares_;
  int64_t most_[2];  // rows and columns of a block
  ResidueJob residues_{};
  RoundedLine* lines_[2];
  uint8_t* flags_;
  std::pair<const char*, int64_t> held_[2] = {};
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
    const uint32_t across = rest % planes[1].squares_down, modulus = rest / planes[1].squares_down;
    const auto start_copy = [&](uint32_t square) EXACT_LAMBDA {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int side = i / 4, offset = (i % 4 * kMostThreads + block.thread()) * 16;
        const uint8_t* from = planes[side].first_square(modulus, side ? across : down);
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
      job.store(modulus, down * Planes::kSide + row + 16 * i, across * Planes::kSide + column,
                sums[i]);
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
  LaunchBlocks{stream}(MultiplyResidues{}, job,
                       job.count * job.factors[0].squares_down * job.factors[1].squares_down,
                       MultiplyResidues::kMostThreads, MultiplyResidues::kSharedBytes);
}

void run_int8(const ProductPlan& plan, bool uses_hopper_instructions, DeviceStream stream) {
  count_of_moduli(plan.first) == 8 ? Int8Products<8>(plan, uses_hopper_instructions, stream).run()
                                   : Int8Products<7>(plan, uses_hopper_instructions, stream).run();
}

}  // namespace exact::cuda
