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
    plan_.is_backward() ? launch<Weights<T, true>>() : launch<Weights<T, false>>();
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

  template <class Kernel>
  void launch() {
    const ScoreBlock& block = job_.block;
    const int64_t crews =
        block.sequences.count * block.heads.count * ceil_div(block.queries.count, kPatchSide);
    if (crews == 0) return;
    const int64_t room = card_of(stream_.device).processors * Kernel::kLeastBlocks;
    uint32_t& blocks = job_.blocks_of_crew = 1;
    while (blocks < Kernel::kMostBlocksOfCrew && crews * blocks < 2 * room &&
           block.keys.count >= blocks * kKeysForAnotherBlock)
      blocks *= 2;
    job_.tops = reinterpret_cast<Top*>(
        tops_.with_room(crews * blocks * Kernel::kWarps * kPatchSide * sizeof(Top)));
    const auto run = [&](uint32_t phases) {
      job_.phases = phases;
      LaunchBlocks{stream_}.run<Kernel>(job_, crews * blocks, Kernel::kMostThreads,
                                        sizeof(typename Kernel::Memory));
    };
    if (blocks == 1) return run(kScores | kExponentials | kSlopes);
    run(kScores), run(kExponentials);
    if (plan_.is_backward()) run(kSlopes);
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
