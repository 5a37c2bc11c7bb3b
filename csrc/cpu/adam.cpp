#include "adam.h"

#include "../math/float_mode.h"
#include "isa.h"
#include "tiling.h"

namespace exact::cpu {
// Steps `count` adjacent elements of each operand, which start at `data`.
using AdamKernel = void(const AdamUpdate& update, char* const* data, int64_t count);
}  // namespace exact::cpu

#define EXACT_LOOPS "adam_loop.inc"
#include "each_isa.h"

namespace exact::cpu {
namespace {

// Calls visit(element, i) for the patch's i-th element, row by row.
template <class T, class Visitor>
void for_each_element(const Patch& patch, Visitor visit) {
  const auto [data, columns, rows, column_stride, row_stride] = patch;
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c)
      visit(reinterpret_cast<T*>(data)[r * row_stride + c * column_stride], r * columns + c);
  }
}

// Passes the tile through a buffer, in which its elements are adjacent.
template <class T>
void step_tile(AdamKernel* kernel, const AdamUpdate& update, const Tile& tile,
               std::vector<T>& buffer) {
  const int operands = adam_operands(update.amsgrad);
  const int64_t count = tile.patches[0].columns * tile.patches[0].rows;
  buffer.resize(operands * count);
  char* data[kMaxAdamOperands];
  for (int k = 0; k < operands; ++k) {
    T* staged = &buffer[k * count];
    for_each_element<T>(tile.patches[k], [&](T& element, int64_t i) { staged[i] = element; });
    data[k] = reinterpret_cast<char*>(staged);
  }
  kernel(update, data, count);
  for (int k = 0; k < operands; ++k) {
    if (k == kGrad) continue;
    const T* staged = &buffer[k * count];
    for_each_element<T>(tile.patches[k], [&](T& element, int64_t i) { element = staged[i]; });
  }
}

// Steps the elements from `begin` to `end`, or about as many if the update is cut into tiles.
// Ranges that meet leave no gap either way.
void step_range(AdamKernel* kernel, const AdamUpdate& update, int64_t begin, int64_t end) {
  if (!update.strided) {
    auto data = update.data;
    for (int k = 0; k < adam_operands(update.amsgrad); ++k)
      data[k] += begin * size_of(update.dtype);
    return kernel(update, data.data(), end - begin);
  }
  const Tiling tiling(*update.strided, /*staged=*/true);
  const auto tile_at = [&](int64_t element) {
    return int64_t(double(element) / update.count * tiling.count());
  };
  visit_dtype(update.dtype, [&](auto type) {
    if constexpr (kIsFloat<decltype(type)>) {
      std::vector<decltype(type)> buffer;
      tiling.walk(tile_at(begin), tile_at(end),
                  [&](const Tile& tile) { step_tile(kernel, update, tile, buffer); });
    }
  });
}

// The updates end to end, each padded to whole chunks. Threads share out the chunks.
struct Work {
  AdamKernel* kernel;
  const std::vector<AdamUpdate>& updates;

  static int64_t chunks_of(const AdamUpdate& update) { return (update.count - 1) / kChunk + 1; }

  static void run(int64_t begin, int64_t end, void* context) {
    const DefaultFloatMode mode;
    const Work& work = *static_cast<Work*>(context);
    for (const AdamUpdate& update : work.updates) {
      const int64_t first = std::max<int64_t>(begin * kChunk, 0);
      const int64_t last = std::min(end * kChunk, update.count);
      if (first < last) step_range(work.kernel, update, first, last);
      begin -= chunks_of(update);
      end -= chunks_of(update);
    }
  }
};

}  // namespace

void run_adam(const std::vector<AdamUpdate>& updates, ParallelFor parallel_for) {
  static constexpr AdamKernel* kKernels[] = {EXACT_EACH_ISA(run_adam)};
  Work work{kKernels[instruction_set()], updates};
  int64_t chunks = 0;
  for (const AdamUpdate& update : updates) chunks += Work::chunks_of(update);
  parallel_for(chunks, kGrain / kChunk, Work::run, &work);
}

}  // namespace exact::cpu
