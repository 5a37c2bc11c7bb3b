// Fast attention, for one instruction set.

namespace {

// clang-format off
#include "strip.inc"
#include "forward.inc"
#include "backward.inc"
// clang-format on

// Each thread takes whole heads while there are enough for all. They share those that are left,
// and those with many queries in pages, whose sequences differ in length.
template <class Pass>
void run_pass(const Call& all, ParallelFor parallel_for, int threads) {
  const Attention& call = all.plan.call;
  const int sharing = Pass::sharing(call), across = call.heads / sharing;
  const double work =
      double(call.batch) * call.heads * call.queries.lines * (call.keys.lines + kTile);
  threads = int(std::clamp<double>(work / 1024, 1, threads));
  const int64_t count = int64_t(call.batch) * across;
  const auto is_shared = [&](int64_t index) {
    const bool is_long = call.sequence(index / across).queries * sharing >= 4 * kStrip * threads;
    return threads > 1 && is_long && (call.pages || index >= count - count % threads);
  };
  take_turns<Pass>(parallel_for, threads, count, [&](int64_t index, Pass& pass) {
    if (!is_shared(index)) pass.run(all, index / across, index % across * sharing, nullptr, 1);
  });
  take_turns<Pass>(nullptr, 1, count, [&](int64_t index, Pass& pass) {
    if (is_shared(index))
      pass.run(all, index / across, index % across * sharing, parallel_for, threads);
  });
}

}  // namespace

void run_heads(const AttentionPlan& plan, ParallelFor parallel_for, int threads) {
  const Steps steps{parallel_for};
  const Call all{plan, {plan, steps}};
  if (plan.of_scores) store_zeros(plan.call, plan.of_scores, steps);
  (plan.is_backward() ? run_pass<Backward> : run_pass<Forward>)(all, parallel_for, threads);
}
