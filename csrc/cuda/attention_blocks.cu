// Attention on a block of scores at a time: one kernel fills it, and matrix products empty it.
//
// Float64 products are slow beside memory, so keeping the scores is quicker than working them out
// again for each product. A block has whole heads if it can. Otherwise it has all the keys of some
// queries, and the gradients of keys and values need a second pass, with all the queries of some
// keys.
#include "../gpu/products/schedule.h"
#include "attention.h"
#include "attention/weights.cuh"
#include "products/paths.h"

namespace exact::cuda {
namespace {

using gpu::ceil_div;
using gpu::kTileSide;

// With fewer, a warp would have under two patches, which does not pay for more launches.
constexpr int kKeysForAnotherBlock = 512;

int64_t whole_tiles(int64_t count) { return ceil_div(count, kTileSide) * kTileSide; }

// Calls visit(range) for parts of about equal length, which is a multiple of `unit`.
template <class Visitor>
void in_parts(int32_t count, int64_t most, int unit, Visitor visit) {
  const int64_t parts = ceil_div(count, std::max<int64_t>(most / unit, 1) * unit);
  const int64_t step = ceil_div(ceil_div(count, parts), unit) * unit;
  for (int64_t first = 0; first < count; first += step)
    visit(Range{int32_t(first), int32_t(std::min(step, count - first))});
}

// Later kernels of the stream use the same memory again.
class Buffer {
 public:
  explicit Buffer(const AttentionPlan& plan) : plan_(plan) {}

  char* with_room(int64_t bytes) {
    if (bytes > bytes_) data_ = plan_.scratch(bytes_ = bytes);
    return data_;
  }

 private:
  const AttentionPlan& plan_;
  char* data_ = nullptr;
  int64_t bytes_ = 0;
};

template <class T>
class AttentionBlocks {
 public:
  AttentionBlocks(const AttentionPlan& plan, DeviceStream stream)
      : plan_(plan), call_(plan.call), stream_(stream), partials_(plan), tops_(plan) {
    job_.call = call_, job_.result = plan.result, job_.statistics = plan.statistics;
    job_.queries = measured(call_.queries), job_.keys = measured(call_.keys);
    if (plan.is_backward())
      job_.gradient = measured(plan.gradient), job_.values = measured(call_.values);
  }

  void run() {
    const std::vector<Step> steps = plan_steps();
    int64_t size = 0;
    for (const Step& step : steps) size = std::max(size, step.block.size());
    job_.weights = reinterpret_cast<float*>(plan_.scratch(size * 4 << plan_.is_backward()));
    job_.slopes = job_.weights + size;
    for (const Step& step : steps) run_step(step);
  }

 private:
  struct Step {
    ScoreBlock block;
    bool has_all_keys, has_all_queries;
  };

  MeasuredHeads measured(const Heads& heads) const {
    const uint32_t count = call_.heads / heads.group, patches = ceil_div(heads.lines, kPatchSide);
    const int64_t blocks = int64_t(call_.batch) * count * patches;
    auto* scales = reinterpret_cast<LineScale*>(plan_.scratch(blocks * kPatchSide * 16));
    const MeasuredHeads own{heads, scales, count, patches * kPatchSide};
    LaunchBlocks{stream_}(MeasureLines<T>{}, own, blocks, MeasureLines<T>::kMostThreads, 0);
    return own;
  }

  std::vector<Step> plan_steps() const {
    const Range queries{0, call_.queries.lines}, keys{0, call_.keys.lines};
    const int64_t most = plan_.most_scores, of_head = queries.count * whole_tiles(keys.count);
    std::vector<Step> steps;
    const auto add = [&](Range sequences, Range heads, Range own_queries, Range own_keys) {
      const bool has_all_keys = own_keys.count == keys.count;
      const bool has_all_queries = own_queries.count == queries.count;
      if (call_.is_causal && !has_all_keys) {
        own_queries.first = std::min(own_keys.first, queries.count);
        own_queries.count -= own_queries.first;
      }
      const ScoreBlock block{sequences, heads, own_queries, own_keys, whole_tiles(own_keys.count)};
      steps.push_back({block, has_all_keys, has_all_queries});
    };
    if (most / of_head >= call_.heads) {
      in_parts(call_.batch, most / of_head / call_.heads, 1,
               [&](Range sequences) { add(sequences, {0, call_.heads}, queries, keys); });
      return steps;
    }
    // The heads of a block are whole groups, or else there is one.
    const int unit = most / of_head >= call_.keys.group ? call_.keys.group : 1;
    for (int32_t sequence = 0; sequence < call_.batch; ++sequence) {
      in_parts(call_.heads, unit == call_.keys.group ? most / of_head : 1, unit, [&](Range heads) {
        const Range own{sequence, 1};
        // Twice the memory is better than a second pass.
        const bool fits = of_head <= most << plan_.is_backward();
        if (fits || queries.count <= kTileSide || keys.count <= kTileSide)
          return add(own, heads, queries, keys);
        in_parts(queries.count, std::min<int64_t>(most / keys.count, queries.count - 1), kTileSide,
                 [&](Range some) { add(own, heads, some, keys); });
        if (!plan_.of_keys.first.data && !plan_.of_values.first.data) return;
        in_parts(keys.count, std::min<int64_t>(most / queries.count, keys.count - 1), kTileSide,
                 [&](Range some) { add(own, heads, queries, some); });
      });
    }
    return steps;
  }

  template <class Kernel>
  void fill(const ScoreBlock& block) {
    const int64_t crews =
        block.sequences.count * block.heads.count * ceil_div(block.queries.count, kPatchSide);
    if (crews == 0) return;
    const int64_t room = card_of(stream_.device).processors * Kernel::kLeastBlocks;
    uint32_t& blocks = job_.blocks_of_crew = 1;
    while (blocks < Kernel::kMostBlocksOfCrew && crews * blocks < 2 * room &&
           block.keys.count >= blocks * kKeysForAnotherBlock)
      blocks *= 2;
    job_.tops = reinterpret_cast<Top*>(
        tops_.with_room(crews * blocks * Kernel::kWarps * kPatchSide * sizeof(Top)));
    const auto launch = [&](uint32_t phases) {
      job_.phases = phases;
      LaunchBlocks{stream_}.run<Kernel>(job_, crews * blocks, Kernel::kMostThreads,
                                        sizeof(typename Kernel::Memory));
    };
    if (blocks == 1) return launch(kScores | kExponentials | kSlopes);
    launch(kScores), launch(kExponentials);
    if (plan_.is_backward()) launch(kSlopes);
  }

  void run_step(const Step& step) {
    job_.block = step.block, job_.has_statistics = !step.has_all_keys;
    if (!plan_.is_backward()) {
      fill<Weights<T, false>>(step.block);
      return multiply(job_.weights, false, call_.values, plan_.weighted_values);
    }
    fill<Weights<T, true>>(step.block);
    if (step.has_all_keys) multiply(job_.slopes, false, call_.keys, plan_.of_queries);
    if (!step.has_all_queries) return;
    multiply(job_.slopes, true, call_.queries, plan_.of_keys);
    multiply(job_.weights, true, plan_.gradient, plan_.of_values);
  }

  // Sums over the block's keys, or if it `is_transposed` over its queries.
  void multiply(float* scores, bool is_transposed, const Heads& factor, const Heads& out) {
    if (!out.first.data) return;
    const ScoreBlock& block = job_.block;
    const Range rows = is_transposed ? block.keys : block.queries;
    const Range terms = is_transposed ? block.queries : block.keys;
    Matrix a{reinterpret_cast<char*>(scores), DType::float32, 4, block.pitch, 1};
    Matrix b = factor.of(block.sequences.first, block.heads.first);
    Matrix to = out.of(block.sequences.first, block.heads.first);
    b.data = b.at(terms.first, 0), to.data = to.at(rows.first, 0);
    std::swap(b.line_stride, b.step_stride);
    if (is_transposed) std::swap(a.line_stride, a.step_stride);

    const int64_t of_head = block.queries.count * block.pitch, heads = block.heads.count;
    const int64_t group = std::min<int64_t>(factor.group, heads);
    const BatchLoop loops[] = {
        {group, of_head, 0, 0, out.head_stride},
        {heads / group, group * of_head, factor.head_stride, 0, group * out.head_stride},
        {block.sequences.count, heads * of_head, factor.batch_stride, 0, out.batch_stride}};
    ProductPlan plan{{a, b, {}, to, rows.count, factor.size, terms.count, {true, false}},
                     {},
                     [&](int64_t bytes) { return partials_.with_room(bytes); }};
    ProductJob job(plan.first, loops, std::size(loops));
    if (call_.is_causal) {
      job.triangle = is_transposed ? gpu::Triangle::upper : gpu::Triangle::lower;
      job.diagonal = rows.first - terms.first;
    }
    run_tiles(job, gpu::choose_parts(job, card_of(stream_.device).processors).parts, plan, stream_);
  }

  const AttentionPlan& plan_;
  const Attention& call_;
  const DeviceStream stream_;
  Buffer partials_, tops_;
  WeightsJob job_{};
};

}  // namespace

void run_attention_blocks(const AttentionPlan& plan, DeviceStream stream) {
  visit_short_float(plan.call.queries.first.dtype,
                    [&](auto stored) { AttentionBlocks<decltype(stored)>(plan, stream).run(); });
}

}  // namespace exact::cuda
