// Chooses the kernels of fast attention, and holds those that any card can run.
#include "../gpu/fast_attention/portable_unit.h"
#include "../gpu/fast_attention/schedule.h"
#include "attention/kernels.h"
#include "block.cuh"
#include "fast/kernels.h"
#include "products.h"

namespace exact::cuda {
namespace {

Choice unit_for_tiles(int device) {
  Choice choice = forced_fast_kernel();
  if (choice == kAutomatic || choice == kFewRows)
    choice = !has_tensor_cores(device)            ? kPortable
             : card_of(device).architecture == 90 ? kWgmma
                                                  : kMma;
  return has_sound_unit(choice, device) ? choice : kPortable;
}

// The kernel for decoding rounds the keys anew for each 8 rows, and the tiles waste most of 64
// rows for each head.
bool has_few_queries(const AttentionPlan& plan) {
  const Attention& call = plan.call;
  const int64_t most = plan.few_queries >= 0 ? plan.few_queries : call.pages ? 2 : 8;
  return forced_fast_kernel() == kFewRows ||
         call.queries.lines <= most * (call.pages ? call.batch : 1);
}

}  // namespace

void run_fast_attention(const AttentionPlan& plan, DeviceStream stream) {
  const Choice forced = forced_fast_kernel();
  const bool may_decode = (forced == kAutomatic || forced == kFewRows) && !plan.is_backward() &&
                          !plan.call.dropout.is_on() && gpu::has_whole_packs(plan.call.keys) &&
                          gpu::has_whole_packs(plan.call.values) &&
                          has_tensor_cores(stream.device) &&
                          has_sound_unit(kFewRows, stream.device);
  if (may_decode && has_few_queries(plan)) return run_fast_rows(plan, false, stream);
  const bool is_mixed = may_decode && plan.call.pages;
  if (is_mixed) run_fast_rows(plan, true, stream);

  const Choice unit = unit_for_tiles(stream.device);
  const gpu::Steps<LaunchBlocks> steps{{stream}};
  const auto order = unit >= kWgmma ? gpu::Sheet::kSwizzled : gpu::Sheet::kByLane;
  gpu::FastAttentionSchedule(plan, steps, order, is_mixed)
      .run([&](const gpu::FastAttentionJob& job) {
        if (unit >= kWgmma) return run_hopper_tiles(job, stream);
        if (unit == kMma) return run_mma_tiles(job, stream);
        gpu::launch_tiles<gpu::PortableUnit<Block>, false>(job, 0, steps.launch);
      });
}

}  // namespace exact::cuda
