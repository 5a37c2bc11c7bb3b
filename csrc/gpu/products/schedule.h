// Into how many parts the float64 tiles cut the terms, by a model of the time.
#pragma once

#include "tiles.h"

namespace exact::gpu {

struct TileChoice {
  int64_t parts;
  double nanoseconds;  // on an H100
};

inline constexpr int64_t kMostPartialBytes = 64 << 20;

inline TileChoice choose_parts(ProductJob job, int processors) {
  job.set_tile(kTileSide, kTileSide);
  TileChoice best{1, INFINITY};
  for (int64_t parts = 1;; parts += 1 + parts / 4) {
    const double terms = ceil_div(job.first.terms, parts);
    const double rounds = ceil_div(job.blocks() * parts, processors);
    // A lone tile cannot keep a multiprocessor busy.
    double time = (rounds + 1) * (21 * terms + 2200);
    const int64_t bytes = parts * job.results() * sizeof(Bounded);
    if (parts > 1) time += 3000 + 200 * parts + bytes / 800;
    if (parts > 1 && (terms < 64 || bytes > kMostPartialBytes)) return best;
    if (time < best.nanoseconds) best = {parts, time};
  }
}

template <class Launch>
void schedule_tiles(ProductJob job, int64_t parts, const ProductPlan& plan, const Launch& launch) {
  job.set_tile(kTileSide, kTileSide), job.set_parts(parts, kTermsOfStage);
  job.gather.lines ? launch_in_parts<Tiles<true>>(job, plan, launch)
 : launch_in_parts<Tiles<false>>(job, plan, launch);
}

}  // namespace exact::gpu
