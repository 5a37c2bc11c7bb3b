// Shares work out to the host's threads.
#pragma once

#include <algorithm>
#include <mutex>

#include "../math/float_mode.h"
#include "tuning.h"

namespace exact::cpu {

// Calls task(begin, end, context) on ranges that make up [0, count), each `grain` or longer.
using Task = void (*)(int64_t begin, int64_t end, void* context);
using ParallelFor = void (*)(int64_t count, int64_t grain, Task task, void* context);

// The grain for items of `work` elements each.
inline int64_t grain_for(int64_t work) { return kGrain / std::clamp<int64_t>(work, 1, kGrain); }

// Calls body(begin, end) in the default floating-point mode. A null `parallel_for` is this thread.
template <class Body>
void in_parallel(ParallelFor parallel_for, int64_t count, int64_t grain, Body body) {
  const Task task = [](int64_t begin, int64_t end, void* context) {
    const DefaultFloatMode mode;
    (*static_cast<Body*>(context))(begin, end);
  };
  if (!parallel_for || count <= grain) return task(0, count, &body);
  parallel_for(count, grain, task, &body);
}

// Calls add(sum, begin, end), where `sum` is `total`, or a copy that is then merged into it.
// `total` starts as zero.
template <class Sum, class Add>
void add_in_parallel(ParallelFor parallel_for, int64_t count, int64_t grain, Sum& total, Add add) {
  if (!parallel_for) return add(total, 0, count);
  const Sum zero = total;
  std::mutex mutex;
  in_parallel(parallel_for, count, grain, [&](int64_t begin, int64_t end) {
    Sum own = zero;
    add(own, begin, end);
    const std::lock_guard lock(mutex);
    total.merge(own);
  });
}

}  // namespace exact::cpu
