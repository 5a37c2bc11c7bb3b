// Chooses the kernel for each fast product, among those that have passed the probe.
#include <atomic>
#include <stdexcept>

#include "../gpu/fast/schedule.h"
#include "../layout/fast_probe.h"
#include "block.cuh"
#include "fast/kernels.h"
#include "fast_products.h"
#include "products.h"
#include "side_stream.h"

namespace exact::cuda {
namespace {

using gpu::FastKernel;

constexpr const char* kNames[] = {"automatic", "portable", "mma",
                                  "few_rows",  "wgmma",    "rounding_wgmma"};
std::atomic<Choice> forced_choice = kAutomatic;

// The rows that share a matrix of b, on average.
int64_t usual_rows(const FastPlan& plan) {
  return gpu::ceil_div(plan.first.rows,
                       plan.groups.cut_rows() ? std::max(plan.groups.count, 1) : 1);
}

// The rows of a tile. Groups vary in size, so theirs have room to spare.
int few_rows_of(const FastPlan& plan, int device) {
  const int64_t wanted = plan.groups.cut_rows() ? 2 * usual_rows(plan) : plan.first.rows;
  for (int unit = std::clamp(1 << gpu::ceil_log2(lesser(wanted, 64)), 8, FewRows::kMostRows);
       unit >= 8; unit /= 2) {
    const int rows = lesser(unit, plan.first.rows);
    if (FewRows::shared_bytes(rows, plan.first.terms) <= card_of(device).most_shared_bytes)
      return rows;
  }
  return 0;
}

bool can_serve(Choice choice, const FastPlan& plan, int device) {
  const Product& product = plan.first;
  if (choice == kFewRows) {
    return !plan.largest[0] && product.columns < 1 << 30 && !plan.groups.cut_terms &&
           few_rows_of(plan, device) != 0 &&
           fast::segments_in(product.terms) <= fast::kSegmentsInInt32;
  }
  if (choice != kRoundingWgmma) return true;
  return !plan.groups.cut_terms && gpu::has_whole_chunks(product.b, product.terms) &&
         product.terms > 0 && product.terms < 1 << 30 && product.b.line_stride >= product.terms &&
         std::all_of(
             plan.batch.begin(), plan.batch.end(),
             [&](const BatchLoop& loop) {
               return loop.b % 8 == 0 && (loop.b != 0 || !plan.groups.ends);
             });
}

Choice quickest(const FastPlan& plan, int device) {
  if (!has_tensor_cores(device) || plan.only_measures) return kPortable;
  const int64_t rows = usual_rows(plan);
  const bool is_hopper = card_of(device).architecture == 90;
  const bool rounds = is_hopper && can_serve(kRoundingWgmma, plan, device);
  if (can_serve(kFewRows, plan, device) && rows <= (rounds ? 32 : 64)) return kFewRows;
  // Each tile rounds b anew. Groups have tiles that are half empty, for which that matters less.
  if (rounds && rows <= (plan.groups.ends ? 768 : HopperTiles::kRows)) return kRoundingWgmma;
  return is_hopper ? kWgmma : kMma;
}

void run_with(Choice choice, const FastPlan& plan, DeviceStream stream) {
  const int processors = card_of(stream.device).processors;
  const LaunchBlocks launch{stream};
  const auto kernel = [&]() -> FastKernel {
    if (choice == kPortable) return gpu::portable_fast_kernel(launch, processors);
    if (choice == kMma) {
      return {MmaTiles::kRows,     MmaTiles::kColumns,
              processors,          1300,
              FastKernel::kPanels, [=](const FastJob& job) { MmaTiles::multiply(job, stream); }};
    }
    if (choice == kFewRows) {
      const int rows = few_rows_of(plan, stream.device);
      return {rows,
              FewRows::kColumns,
              0,
              0,
              FastKernel::kRaw,
              [=](const FastJob& job) { FewRows::multiply(job, rows, stream); }};
    }
    return {HopperTiles::kRows,
            HopperTiles::kColumns,
            processors / HopperTiles::kBlocks,
            1300,
            choice == kWgmma ? FastKernel::kPanels : FastKernel::kQuanta,
            [&](const FastJob& job) { HopperTiles::multiply(job, plan, stream); }};
  }();
  gpu::FastSchedule(plan, kernel, processors, launch).run();
}

}  // namespace

Choice forced_fast_kernel() { return forced_choice; }

bool has_sound_unit(Choice choice, int device) {
  if (choice == kPortable) return true;
  const bool is_wgmma = choice >= kWgmma;
  return passes_probe(is_wgmma ? "wgmma" : "mma.sync", device, [&](FastProbe& probe) {
    SideStream side(device);
    char* copy = side.allocate(sizeof(probe.memory));
    side.copy(copy, &probe.memory, sizeof(probe.memory));
    FastPlan plan = FastProbe::plan_at(copy);
    plan.scratch = [&](int64_t bytes) { return side.allocate(bytes); };
    run_with(is_wgmma ? kWgmma : kMma, plan, side.stream());
    side.copy(&probe.memory, copy, sizeof(probe.memory));
  });
}

void run_fast_products(const FastPlan& plan, DeviceStream stream) {
  Choice choice = forced_choice;
  if (choice == kAutomatic || !can_serve(choice, plan, stream.device))
    choice = quickest(plan, stream.device);
  run_with(has_sound_unit(choice, stream.device) ? choice : kPortable, plan, stream);
}

void use_fast_kernel(const std::string& name) {
  const int choice = std::find(kNames, kNames + kChoices, name) - kNames;
  if (choice == kChoices) throw std::runtime_error("exact_ops: there is no fast kernel " + name);
  if ((choice >= kMma && !has_tensor_cores(current_device())) ||
      (choice >= kWgmma && card_of(current_device()).architecture != 90))
    throw std::runtime_error("exact_ops: this GPU lacks the fast kernel " + name);
  forced_choice = Choice(choice);
}

}  // namespace exact::cuda
