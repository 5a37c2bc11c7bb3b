// Chooses each product's path, and holds the kernels of the general one.
#include <atomic>

#include "../gpu/products/schedule.h"
#include "block.cuh"
#include "products.h"
#include "products/paths.h"

namespace exact::cuda {
namespace {

enum Path { kAutomatic, kTiles, kFewRows, kPortableInt8, kInt8, kPaths };
constexpr const char* kPathNames[] = {"automatic", "tiles", "few_rows", "portable_int8", "int8"};
std::atomic<Path> forced_path = kAutomatic;

bool suits_int8(const Product& product) {
  return product.a.element_bytes == 2 && product.a.dtype == product.b.dtype &&
         product.out.dtype == product.a.dtype &&
         (!product.bias.data || product.bias.dtype == product.a.dtype) && !product.hiding.any() &&
         product.terms > 0 && product.terms <= kMostInt8Terms;
}

// These two are nanoseconds on an H100, as in gpu/products/schedule.h.
double time_of_few_rows(const ProductJob& job) {
  const Product& product = job.first;
  const double elements = double(job.batch) * gpu::ceil_div(product.rows, 8) *
                          gpu::ceil_div(product.columns, 32) * 32 * (product.terms + 512);
  return 3000 + elements * (product.b.element_bytes == 4 ? 9.5e-4 : 5.5e-4);
}

double time_of_int8(const ProductJob& job, const Card& card) {
  const Product& product = job.first;
  const int moduli = count_of_moduli(product);
  const int64_t tiles =
      moduli * gpu::ceil_div(product.rows, 256) * gpu::ceil_div(product.columns, 256);
  const double rounds = gpu::ceil_div(2 * tiles, card.processors);
  const double lines = std::max<int64_t>(product.rows + product.columns, 32 * card.processors);
  return job.batch * (20000 + rounds * (4.6 * product.terms + 2000) + lines * product.terms * 6e-3 +
                      product.rows * product.columns * 6e-3);
}

Path choose_path(const ProductJob& job, int device) {
  if (!has_tensor_cores(device)) return kTiles;
  const Card& card = card_of(device);
  const double tiles = gpu::choose_parts(job, card.processors).nanoseconds;
  const double few_rows = time_of_few_rows(job);
  if (suits_int8(job.first) &&
      time_of_int8(job, card) < std::min(tiles, few_rows) * card.float64_slowness)
    return kInt8;
  return few_rows < tiles ? kFewRows : kTiles;
}

}  // namespace

void run_tiles(const ProductJob& job, int64_t parts, const ProductPlan& plan, DeviceStream stream) {
  gpu::schedule_tiles(job, parts, plan, LaunchBlocks{stream});
}

void run_products(const ProductPlan& plan, DeviceStream stream) {
  const Card& card = card_of(stream.device);
  const ProductJob first(plan.first, plan.batch.data(), plan.batch.size());
  Path path = forced_path;
  if (path == kAutomatic || (path >= kPortableInt8 && !suits_int8(plan.first)))
    path = choose_path(first, stream.device);
  if (plan.gather.lines) path = kTiles;
  if (path >= kPortableInt8)
    return run_int8(plan, path == kInt8 && card.architecture == 90, stream);
  gpu::for_each_job(plan, ProductJob::kMostLoops, [&](const ProductJob& job) {
    if (path == kFewRows) return run_few_rows(job, plan, stream);
    run_tiles(job, gpu::choose_parts(job, card.processors).parts, plan, stream);
  });
}

void use_product_path(const std::string& name) {
  const int path = std::find(kPathNames, kPathNames + kPaths, name) - kPathNames;
  if (path == kPaths) throw std::runtime_error("exact_ops: there is no product path " + name);
  if (path >= kFewRows && !has_tensor_cores(current_device()))
    throw std::runtime_error("exact_ops: this GPU lacks the product path " + name);
  forced_path = Path(path);
}

}  // namespace exact::cuda
