// Fast attention for decoding, which rounds keys and values in registers. See row_groups.h.
//
// A row's exponent depends on all its values, and is needed before they are weighed. To read them
// only once, it is guessed from the keys with the highest scores, and a group whose guess proves
// too low is weighed again. Values that stay in the cache are all read beforehand instead.
#include "attention/fast_scores.cuh"
#include "attention/fast_values.cuh"
#include "attention/kernels.h"

namespace exact::cuda {
namespace {

template <int Sheets>
struct FastRows {
  using Job = RowGroupJob;
  static constexpr int kMostThreads = 32 * FastPart::kWarps;
  static constexpr int kLeastBlocks = Sheets == 1 ? 4 : Sheets == 2 ? 3 : 2;
  static constexpr int kRows = FastPart::kRows, kKeysAtOnce = FastPart::kKeysAtOnce;
  // A key adds less than 2^16 to each sum.
  static constexpr int kKeysOfStart = 192, kMostKeysOfPart = 1 << 16;

  static int record_bytes(const Attention& call) {
    return sizeof(FastPart::Record) + kRows * call.values.size * sizeof(int64_t);
  }
  static int shared_bytes(const Attention&) {
    return sizeof(FastPart::Memory::exchanged) +
           std::max<int>({sizeof(FastPart::Memory::sums), LoneStream<Sheets>::kBytes,
                          2 * LineStream<Sheets, 1>::kBytes});
  }
  static bool guesses(const Attention& call, int64_t groups) {
    return groups * lesser(call.keys.lines, call.window) * call.values.size * 2 > gpu::kCachedBytes;
  }

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    const FastPart part(job, block);
    if (part.group.rows == 0) return;
    if (job.phases & job.kScore) FastScores<Sheets>{part}.run();
#pragma unroll 1
    for (uint32_t phase = job.kWeigh; phase <= job.kWeighAgain; phase *= 2) {
      block.sync();
      if (job.phases & phase) FastValues<Sheets>{part}.weigh(phase == job.kWeighAgain);
    }
    block.sync();
    if (job.phases & job.kFinish) FastValues<Sheets>{part}.finish();
  }
};

}  // namespace

void run_fast_rows(const AttentionPlan& plan, bool takes_lone_queries, DeviceStream stream) {
  Sheet::visit_count(plan.call, [&](auto sheets) {
    gpu::schedule_row_groups<FastRows<sheets>>(
        plan, takes_lone_queries, card_of(stream.device).processors, LaunchBlocks{stream});
  });
}

}  // namespace exact::cuda
