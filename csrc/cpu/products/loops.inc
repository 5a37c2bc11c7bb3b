// Matrix products, for one instruction set.

namespace {

// clang-format off
#include "../chunk.inc"
#include "../registers.inc"
#include "../fold.inc"
#include "../strided.inc"
#include "factor.inc"
#include "panels.inc"
#include "few_rows.inc"
#include "repair.inc"
#include "tile.inc"
// clang-format on

// Tiles of even size, which are cut further while there are too few to keep the threads busy.
struct TileGrid {
  int64_t rows, columns, down, across;

  TileGrid(const Product& product, int64_t batch, int threads) {
    const bool has_few_rows = product.rows <= kFewRows;
    const bool reads_across = has_few_rows && !product.b.is_along_memory();
    const int unit = has_few_rows ? kFloatsInStep : 2 * kPanelLines;
    down = ceil_div(product.rows, kTileRows);
    across = ceil_div(product.columns, reads_across ? kColumnsAcross : kTileColumns);
    for (;;) {
      rows = round_up(ceil_div(product.rows, down), 2 * kPanelLines);
      columns = round_up(ceil_div(product.columns, across), unit);
      const int64_t count = batch * down * across;
      const bool is_balanced = round_up(count, threads) * 8 <= count * 9;
      if (is_balanced || std::max(rows, columns) <= 64) break;
      ++(rows > columns ? down : across);
    }
    down = ceil_div(product.rows, rows), across = ceil_div(product.columns, columns);
  }
};

}  // namespace

void run_products(const ProductPlan& plan, ParallelFor parallel_for, int threads) {
  const Product& first = plan.first;
  const int64_t batch = plan.batch_size();
  const double work = double(batch) * (first.rows + kFewRows) * first.columns * (first.terms + 16);
  threads = int(std::clamp<double>(work / (16 * kGrain), 1, threads));
  const TileGrid grid(first, batch, threads);
  const int64_t in_product = grid.down * grid.across, count = batch * in_product;
  const int64_t claimed = ceil_div(count, 64 * threads);
  std::atomic<int64_t> next = 0;
  in_parallel(parallel_for, threads, 1, [&](int64_t, int64_t) {
    thread_local const std::unique_ptr<Tile> tile(new Tile);
    bool needs_finer = false;
    for (int64_t begin; (begin = next.fetch_add(claimed)) < count;) {
      for (int64_t i = begin; i < std::min(count, begin + claimed); ++i) {
        const int64_t row = i % in_product / grid.across * grid.rows;
        const int64_t column = i % grid.across * grid.columns;
        tile->run(plan[i / in_product].part(row, grid.rows, column, grid.columns),
                  plan.gather.from(row, 0), needs_finer);
      }
    }
  });
}
