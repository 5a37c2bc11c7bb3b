#include "attention.h"

#include <deque>
#include <stdexcept>

#include "../layout/attention/separate_steps.h"
#include "attention_steps.h"
#include "lines.h"
#include "products.h"

namespace exact::cpu {
namespace {

// A larger block would need fresh pages each time, and a smaller one leaves threads idle.
constexpr int64_t kScoresOfThread = 1 << 20;

struct Backend : Steps {
  int threads;

  void run_lines(const LinePlan& plan) const { run_rows(plan, parallel_for); }

  void multiply(ProductPlan plan, const ProductHints&) const {
    plan.simplify();
    run_products(plan, parallel_for, threads);
  }
};

void run_blocks(const AttentionPlan& plan, Backend& backend) {
  // A strip also computes the hidden half of its causal corner.
  const int side = plan.call.queries.lines <= 1024 ? 128 : 256;
  const int64_t most = std::min(std::max(backend.threads, 4) * kScoresOfThread, int64_t(1) << 26);
  AttentionBlocks<SeparateSteps<Backend>, Backend>(plan, backend, most, side).run();
}

// A dense copy of some keys or values of one sequence.
Heads gathered(const Attention& call, const Heads& all, const Sequence& sequence, Range keys,
               Reused& memory, const Steps& steps) {
  const int64_t bytes = all.first.element_bytes, heads = call.heads / all.group;
  Heads own = all;
  own.first.data = memory.with_room(std::max<int64_t>(heads * keys.count * all.size * bytes, 1));
  own.first.line_stride = all.size, own.first.step_stride = 1;
  own.lines = keys.count, own.head_stride = int64_t(keys.count) * all.size;
  in_parallel(steps.parallel_for, keys.count, grain_for(heads * all.size),
              [&](int64_t begin, int64_t end) {
                const Tokens lines = call.keys_of(all, sequence, 0);
                const int64_t step = all.first.step_stride, run = step == 1 ? all.size : 1;
                for (int64_t key = begin; key < end; ++key) {
                  const char* from = lines[keys.first + key];
                  char* to = own.first.at(key, 0);
                  for (int head = 0; head < heads; ++head) {
                    for (int64_t t = 0; t < all.size; t += run) {
                      memcpy(to + (head * own.head_stride + t) * bytes,
                             from + (head * all.head_stride + t * step) * bytes, run * bytes);
                    }
                  }
                }
              });
  return own;
}

void run_each_sequence(const AttentionPlan& all, Backend& backend) {
  Reused of_keys(all), of_values(all);
  std::deque<Reused> scratch;
  for (int index = 0; index < all.call.batch; ++index) {
    const Sequence sequence = all.call.sequence(index);
    if (sequence.queries == 0) continue;
    const Range keys = all.call.keys_seen_by(sequence, {0, sequence.queries});
    AttentionPlan plan = all;
    Attention& call = plan.call;
    call.keys = gathered(all.call, call.keys, sequence, keys, of_keys, backend);
    call.values = gathered(all.call, call.values, sequence, keys, of_values, backend);
    call.pages = {}, call.batch = 1, call.shift = sequence.shift - keys.first;
    for (Heads* own : {&call.queries, &plan.result})
      own->first.data = own->first.at(sequence.first_query, 0), own->lines = sequence.queries;
    size_t used = 0;
    plan.scratch = [&](int64_t bytes) {
      if (used == scratch.size()) scratch.emplace_back(all);
      return scratch[used++].with_room(bytes);
    };
    run_blocks(plan, backend);
  }
}

}  // namespace

void run_attention(const AttentionPlan& plan, ParallelFor parallel_for, int threads) {
  const DefaultFloatMode mode;
  const Attention& call = plan.call;
  Backend backend{{parallel_for}, threads};
  if (call.pages) {
    for (int sequence = 0; sequence < call.batch; ++sequence) {
      const int entries = std::max(runs_in(call.sequence(sequence).keys, call.pages.size), 1);
      for (int entry = 0; entry < entries; ++entry) {
        if (!is_sound(call, sequence, entry)) throw std::runtime_error(kUnsoundPages);
      }
    }
    backend.each(ZeroPadding{call, plan.result}, call.queries.lines, call.heads);
  } else if (call.keys.lines == 0) {
    return store_zeros(call, plan.result, backend);
  }
  if (plan.is_fast) return run_fast_attention(plan, parallel_for, threads);
  call.pages ? run_each_sequence(plan, backend) : run_blocks(plan, backend);
}

}  // namespace exact::cpu
