// Fills attention's blocks of scores with one kernel, on float64 tensor cores.
#include "../gpu/attention/blocks.h"
#include "attention/kernels.h"
#include "attention/weights.cuh"
#include "products.h"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using gpu::ceil_div;

// With fewer, a warp would have under two patches, which does not pay for more launches.
constexpr int kKeysForAnotherBlock = 512;
// With fewer, a warp is enough for the exponentials of a query.
constexpr int kKeysForBlockOfQuery = 8192;

struct AttentionBackend : gpu::Steps<LaunchBlocks> {
  void run_lines(const LinePlan& plan) const { run_rows(plan, launch.stream); }

  void multiply(const ProductPlan& plan, const ProductHints& hints) const {
    const ProductJob job = gpu::job_with_hints(plan, hints);
    run_tiles(job, gpu::choose_parts(job, rates_of(launch.stream.device)).parts, plan,
              launch.stream);
  }
};

template <class T>
class FusedSteps {
 public:
  FusedSteps(const AttentionPlan& plan, AttentionBackend& backend,
             BlockProducts<AttentionBackend>& products, TopAndTotal* statistics)
      : plan_(plan), strips_(products.strips), stream_(backend.launch.stream), tops_(plan) {
    const Attention& call = job_.call = plan.call;
    job_.result = plan.result, job_.statistics = statistics;
    job_.queries = measured(call.queries), job_.keys = measured(call.keys);
    if (plan.is_backward())
      job_.gradient = measured(plan.gradient), job_.values = measured(call.values);
  }

  void fill(const Scores& scores) {
    job_.block = scores.block, job_.has_statistics = !scores.has_all_keys;
    job_.strips = strips_, job_.weights = scores.weights, job_.slopes = scores.gradients;
    plan_.is_backward() ? launch<true>() : launch<false>();
  }

 private:
  MeasuredHeads measured(const Heads& heads) const {
    const Attention& call = plan_.call;
    const uint32_t count = call.heads / heads.group, patches = ceil_div(heads.lines, kPatchSide);
    const int64_t blocks = int64_t(call.batch) * count * patches;
    const MeasuredHeads own{heads, plan_.allocate<LineScale>(blocks * kPatchSide), count,
                            patches * kPatchSide};
    LaunchBlocks{stream_}(MeasureLines<T>{}, own, blocks, MeasureLines<T>::kMostThreads, 0);
    return own;
  }

  template <bool IsBackward>
  void launch() {
    using Kernel = Weights<T, IsBackward>;
    const ScoreBlock& block = job_.block;
    const int64_t crews =
        block.sequences.count * block.heads.count * ceil_div(block.queries.count, kPatchSide);
    if (crews == 0) return;
    const int64_t room = card_of(stream_.device).processors * Kernel::kLeastBlocks;
    // A crew's blocks, for the launch to fill the device so many times.
    const auto blocks_for = [&](int waves) {
      int64_t blocks = 1;
      while (crews * blocks < waves * room && block.keys.count >= blocks * kKeysForAnotherBlock)
        blocks *= 2;
      return blocks;
    };
    const int64_t scoring = blocks_for(2) == 1 ? 1 : blocks_for(8);
    job_.tops_of_query = scoring * Kernel::kWarps;
    job_.tops = reinterpret_cast<Top*>(
        tops_.with_room(crews * kPatchSide * job_.tops_of_query * sizeof(Top)));
    if (scoring == 1) return run<Kernel>(crews, kScores | kExponentials | kSlopes, 1);
    run<Kernel>(crews, kScores, scoring);
    run<Exponentials<IsBackward>>(
        crews, kExponentials,
        block.keys.count < kKeysForBlockOfQuery ? kPatchSide / Kernel::kWarps : kPatchSide);
    if (IsBackward) run<Kernel>(crews, kSlopes, blocks_for(2));
  }

  template <class Kernel>
  void run(int64_t crews, uint32_t phases, uint32_t blocks_of_crew) {
    job_.phases = phases, job_.blocks_of_crew = blocks_of_crew;
    LaunchBlocks{stream_}.run<Kernel>(job_, crews * blocks_of_crew, Kernel::kMostThreads,
                                      Kernel::kSharedBytes);
  }

  const AttentionPlan& plan_;
  const Strips& strips_;
  const DeviceStream stream_;
  Reused tops_;
  WeightsJob job_{};
};

}  // namespace

void run_attention_blocks(const AttentionPlan& plan, DeviceStream stream) {
  AttentionBackend backend{{{stream}}};
  if (!has_tensor_cores(stream.device))
    return gpu::run_blocks<SeparateSteps<AttentionBackend>>(plan, backend);
  visit_short_float(plan.call.queries.first.dtype, [&](auto stored) {
    gpu::run_blocks<FusedSteps<decltype(stored)>>(plan, backend);
  });
}

}  // namespace exact::cuda
