// Launches the products' portable kernels.
#pragma once

#include "paths.h"
#include "single_rows.h"
#include "tiles.h"

namespace exact::gpu {

template <class Launch>
void schedule_tiles(ProductJob job, int64_t parts, const ProductPlan& plan, const Launch& launch) {
  job.set_tile(kTileSide, kTileSide), job.set_parts(parts, kTermsOfStage);
  job.gather.lines ? launch_in_parts<Tiles<true>>(job, plan, launch)
                   : launch_in_parts<Tiles<false>>(job, plan, launch);
}

template <class Launch>
void schedule_single_rows(const ProductJob& job, int processors, const ProductPlan& plan,
                          const Launch& launch) {
  visit_layout(job.first.b, [&](auto layout) {
    launch_reading<SingleRow<typename decltype(layout)::Stored, layout.kIsAlongMemory>>(
        job, processors, plan, launch);
  });
}

}  // namespace exact::gpu
