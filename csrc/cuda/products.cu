// Chooses each product's path, and holds the kernels of the general one.
#include <atomic>

#include "../gpu/products/schedule.h"
#include "block.cuh"
#include "products.h"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using gpu::ProductPath;

struct NamedPath {
  const char* name;
  ProductPath path;
  bool is_portable = false;
};

constexpr NamedPath kPaths[] = {{"tiles", ProductPath::kTiles},
                                {"single_rows", ProductPath::kSingleRows},
                                {"few_rows", ProductPath::kFewRows},
                                {"portable_int8", ProductPath::kInt8, true},
                                {"int8", ProductPath::kInt8}};
std::atomic<const NamedPath*> forced_path = nullptr;

}  // namespace

gpu::CardRates rates_of(int device) {
  const Card& card = card_of(device);
  return gpu::CardRates::of_nvidia(has_tensor_cores(device) ? card.architecture : 75,
                                   card.processors, card.gigahertz, card.float64_ratio,
                                   card.bytes_in_nanosecond);
}

void run_tiles(const ProductJob& job, int64_t parts, const ProductPlan& plan, DeviceStream stream) {
  gpu::schedule_tiles(job, parts, plan, LaunchBlocks{stream});
}

void run_products(const ProductPlan& plan, DeviceStream stream) {
  const gpu::CardRates rates = rates_of(stream.device);
  ProductJob first(plan.first, plan.batch.data(), plan.batch.size());
  first.gather = plan.gather;
  const NamedPath* forced = forced_path;
  if (forced &&
      (plan.gather.lines || (forced->path == ProductPath::kInt8 && !gpu::suits_int8(plan.first))))
    forced = nullptr;
  const ProductPath path = forced ? forced->path : gpu::choose_path(first, rates);
  if (path == ProductPath::kInt8)
    return run_int8(plan,
                    card_of(stream.device).architecture == 90 && !(forced && forced->is_portable),
                    stream);
  gpu::for_each_job(plan, ProductJob::kMostLoops, [&](const ProductJob& job) {
    if (path != ProductPath::kTiles)
      return run_few_rows(job, path == ProductPath::kSingleRows, plan, stream);
    run_tiles(job, gpu::choose_parts(job, rates).parts, plan, stream);
  });
}

void use_product_path(const std::string& name) {
  if (name == "automatic") return void(forced_path = nullptr);
  const auto* found = std::find_if(std::begin(kPaths), std::end(kPaths),
                                   [&](auto own) { return name == own.name; });
  if (found == std::end(kPaths))
    throw std::runtime_error("exact_ops: there is no product path " + name);
  if (found->path >= ProductPath::kFewRows && !has_tensor_cores(current_device()))
    throw std::runtime_error("exact_ops: this GPU lacks the product path " + name);
  forced_path = found;
}

}  // namespace exact::cuda
