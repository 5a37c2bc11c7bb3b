// The size of the float64 tiles, and into how many parts the terms are cut, by a model of the time.
#pragma once

#include "tiles.h"

namespace exact::gpu {

struct TileChoice {
  int side;
  int64_t parts;
  double nanoseconds;  // on an H100
};

inline constexpr int64_t kMostPartialBytes = 64 << 20;

inline TileChoice choose_parts(const ProductJob& job, int side, int processors) {
  const int64_t tiles = job.batch * ceil_div(job.first.rows, side) * ceil_div(job.first.columns, side);
  TileChoice best{side, 1, INFINITY};
  for (int64_t parts = 1;; parts += 1 + parts / 4) {
    const double terms = ceil_div(job.first.terms, parts);
    const double rounds = ceil_div(tiles * parts, processors);
    // A lone small tile cannot keep a multiprocessor busy.
    double time = side == 128 ? rounds * (84 * terms + 5000) : (rounds + 0.7) * (27 * terms + 1000);
    const int64_t bytes = parts * job.results() * sizeof(Bounded);
    if (parts > 1) time += 3000 + 200 * parts + bytes / 800;
    if (parts > 1 && (terms < 64 || bytes > kMostPartialBytes)) return best;
    if (time < best.nanoseconds) best = {side, parts, time};
  }
}

template <int Side, class Launch>
void schedule_tiles(ProductJob job, int64_t parts, const ProductPlan& plan, const Launch& launch) {
  job.set_tile(Side, Side), job.set_parts(parts, kTermsOfStage);
  launch_in_parts<Tiles<Side>>(job, plan, launch);
}

}  // namespace exact::gpu
