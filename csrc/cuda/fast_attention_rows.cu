// Fast attention for decoding, which rounds keys and values in registers. See row_groups.h.
//
// A row's exponent depends on all its values, and is needed before they are weighed. To read them
// only once, it is guessed from the keys with the highest scores, and a group whose guess proves
// too low is weighed again. Values that stay in the cache are all read beforehand instead.
#include "../gpu/fast_attention/schedule.h"
#include "attention/kernels.h"
#include "block.cuh"
#include "fast/mma.cuh"

namespace exact::cuda {
namespace {

using namespace gpu;
using fast::Tops;

template <int MostSheets>
class Part;

template <int MostSheets>
struct FastRows {
  using Job = RowGroupJob;
  static constexpr int kWarps = 8, kMostThreads = 32 * kWarps, kLeastBlocks = MostSheets > 2 ? 1 : 2;
  // A key adds less than 2^16 to each sum.
  static constexpr int kRows = 8, kLeastKeysOfPart = 16 * kWarps, kMostKeysOfPart = 16384;

  // Of a part. Its weighted sums follow, by row.
  struct Record {
    Tops guessed[kRows];
    float heights[kRows];  // from the top of all parts
    int64_t totals[kRows];

    __device__ int64_t* sums() { return reinterpret_cast<int64_t*>(this + 1); }
  };

  struct Memory {
    float highest[kWarps][kRows], heights[kWarps][kRows];
    int64_t totals[kWarps][kRows], sums[kWarps][kRows][Sheet::kSide + 1];
  };

  static int record_bytes(const Attention& call) {
    return sizeof(Record) + kRows * call.values.size * sizeof(int64_t);
  }
  static int shared_bytes(const Attention&) { return sizeof(Memory); }
  static bool guesses(const Attention& call, int64_t groups) {
    return groups * lesser(call.keys.lines, call.window) * call.values.size * 4 > kCachedBytes;
  }

  static __device__ __forceinline__ void run(const Job& job, Block block) {
    Part<MostSheets>(job, block).run();
  }
};

template <int MostSheets>
class Part {
 public:
  using Kernel = FastRows<MostSheets>;

  __device__ __forceinline__ Part(const RowGroupJob& job, Block block)
      : job_(job),
        call_(job.call),
        memory_(*reinterpret_cast<Memory*>(block.shared())),
        group_(job.group(block.index())),
        keys_(job.keys_of_part(group_, block.index())) {}

  __device__ __forceinline__ void run() const {
    const Block block;
    if (group_.rows == 0) return;
    if (job_.phases & job_.kScore) score(), block.sync(), guess();
#pragma unroll 1
    for (uint32_t phase = job_.kWeigh; phase <= job_.kWeighAgain; phase *= 2) {
      block.sync();
      if (job_.phases & phase) weigh(phase == job_.kWeighAgain);
    }
    block.sync();
    if (job_.phases & job_.kFinish) finish();
  }

 private:
  using Share = LineShare<MostSheets>;
  using Record = typename Kernel::Record;
  using Memory = typename Kernel::Memory;
  static constexpr int kWarps = Kernel::kWarps, kMostThreads = Kernel::kMostThreads, kRows = Kernel::kRows;

  static __device__ int warp() { return threadIdx.x / 32; }
  static __device__ int g() { return threadIdx.x % 32 / 4; }
  static __device__ int c() { return threadIdx.x % 4; }

  __device__ Record& record(int part) const { return job_.record<Record>(blockIdx.x, part); }
  __device__ Record& own_record() const { return record(blockIdx.x % job_.parts); }
  __device__ float* scores_of(int row) const { return job_.scores_of(blockIdx.x, row); }
  __device__ int padded_end() const { return keys_.first + runs_in(keys_.count, 32) * 32; }
  __device__ Tokens lines_of(const Heads& all) const {
    return call_.keys_of(all, group_.sequence, group_.first_head);
  }

  // Among the lanes with the same c.
  template <class T, class Merge>
  static __device__ __forceinline__ T across_quads(T value, Merge merge) {
#pragma unroll
    for (int lanes = 4; lanes < 32; lanes *= 2)
      value = merge(value, __shfl_xor_sync(Block::kAllLanes, value, lanes));
    return value;
  }

  // A quad has keys g and g + 8 of 16, and a lane their scores for rows 2 c and 2 c + 1.
  __device__ __forceinline__ void score() const {
    const Sequence& sequence = group_.sequence;
    Share query(call_.queries,
                g() < group_.rows && keys_.count != 0
                    ? call_.queries_of(call_.queries, sequence, group_.head(g()))[group_.query(g())]
                    : nullptr,
                c());
    const float of_quad = fast::scale_in_bits(call_.scale) * query.template round<true>(Block{});
    float to_bits[2], highest[2] = {-INFINITY, -INFINITY};
    Range seen[2];
    Matrix masks[2];
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * c() + i, query = group_.query(row);
      to_bits[i] = __shfl_sync(Block::kAllLanes, of_quad, 4 * row);
      seen[i] = call_.keys_seen_by(sequence, {query, row < group_.rows});
      masks[i] = call_.mask.first, masks[i].data = call_.mask.of(sequence.index, group_.head(row)).at(query, 0);
    }
    const Tokens keys = lines_of(call_.keys), values = lines_of(call_.values);
#pragma unroll 1
    for (int first = keys_.first + 16 * warp(); first < padded_end(); first += 16 * kWarps) {
      float added[4], p[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int key = first + g() + i / 2 * 8;
        added[i] = !seen[i % 2].has(key) ? -INFINITY
                   : call_.mask          ? call_.added_to_score(masks[i % 2], 0, key)
                                         : 0;
      }
      const auto line_of = [&](const Tokens& all, int half) -> const char* {
        const bool takes_part = added[2 * half] != -INFINITY || added[2 * half + 1] != -INFINITY;
        const uint32_t lanes = __ballot_sync(Block::kAllLanes, takes_part);
        return lanes >> 4 * g() & 15 ? all[first + g() + 8 * half] : nullptr;
      };
      Share upper(call_.keys, line_of(keys, 0), c()), lower(call_.keys, line_of(keys, 1), c());
      for (int half = 0; !job_.guesses && half < 2; ++half) {
        const char* line = line_of(values, half);
        if (line && call_.values.alignment && Sheet::kSide * c() < call_.values.size)
          asm volatile("prefetch.global.L2 [%0];" ::"l"(line + 128 * c()));
      }
      upper.template round<false>(Block{}), lower.template round<false>(Block{});
#pragma unroll
      for (int i = 0; i < 4 * MostSheets; ++i) {
        if (i / 2 >= query.count) break;
        const auto word = [&](const Share& own, int k) { return own.chunks[i / 2].words[i % 2 * 2 + k]; };
        multiply_add(p, {word(upper, 0), word(lower, 0), word(upper, 1), word(lower, 1)},
                     word(query, 0), word(query, 1));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float score = added[i] == -INFINITY
                                ? -INFINITY
                                : fmaf(p[i], to_bits[i % 2], fast::mask_in_bits(added[i]));
        highest[i % 2] = larger_or_nan(highest[i % 2], score);
        if (2 * c() + i % 2 < group_.rows) scores_of(2 * c() + i % 2)[first + g() + i / 2 * 8] = score;
      }
    }
    for (int i = 0; i < 2; ++i) {
      const float all = across_quads(highest[i], [](float a, float b) { return larger_or_nan(a, b); });
      if (g() == 0) memory_.highest[warp()][2 * c() + i] = all;
    }
  }

  __device__ __forceinline__ Tops tops_of_part(int row) const {
    Tops tops;
    for (const auto& of_warp : memory_.highest) tops.raise(of_warp[row]);
    return tops;
  }

  // Each lane looks at a key's scores, and then each quad reads the values of a key that counts.
  __device__ __forceinline__ void guess() const {
    Tops tops[2] = {tops_of_part(2 * c()), tops_of_part(2 * c() + 1)};
    float least[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float top = __shfl_sync(Block::kAllLanes, tops[row % 2].score, row / 2);
      least[row] = job_.guesses ? __fadd_rd(top, -2) : -INFINITY;
    }
    const Tokens values = lines_of(call_.values);
#pragma unroll 1
    for (int first = keys_.first + 32 * warp(); first < keys_.end(); first += 32 * kWarps) {
      bool counts = false;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        counts |= row < group_.rows && scores_of(row)[first + threadIdx.x % 32] > least[row];
      const uint32_t lanes = __ballot_sync(Block::kAllLanes, counts);
#pragma unroll 1
      for (int done = 0; done < __popc(lanes); done += 8) {
        const bool exists = done + g() < __popc(lanes);
        const int key = exists ? first + __fns(lanes, 0, done + g() + 1) : 0;
        Share own(call_.values, exists ? values[key] : nullptr, c());
        float scores[2];
        for (int i = 0; i < 2; ++i)
          scores[i] = exists && 2 * c() + i < group_.rows ? scores_of(2 * c() + i)[key] : -INFINITY;
        const float exponent = fast::ValueRounder(own.largest(Block{})).exponent;
        for (int i = 0; i < 2; ++i)
          tops[i].add_height(fast::height_of(scores[i], tops[i].score, exponent));
      }
    }
    for (int i = 0; i < 2; ++i) {
      const float all = across_quads(tops[i].height, [](float a, float b) { return fmaxf(a, b); });
      if (g() == 0) memory_.heights[warp()][2 * c() + i] = all;
    }
    __syncthreads();
    if (threadIdx.x >= kRows) return;
    Tops all = tops_of_part(threadIdx.x);
    for (const auto& of_warp : memory_.heights) all.add_height(of_warp[threadIdx.x]);
    own_record().guessed[threadIdx.x] = all;
  }

  // Row g's. `found` takes in the heights that weighing has found.
  __device__ __forceinline__ Tops tops_of_row(Tops* found) const {
    Tops tops, weighed{0};
#pragma unroll 4
    for (int part = c(); part < job_.parts; part += 4) {
      tops.merge(record(part).guessed[g()]);
      if (found) weighed.add_height(record(part).heights[g()]);
    }
    merge_in_quads(Block{}, tops), merge_in_quads(Block{}, weighed);
    if (found) *found = {tops.score, weighed.height};
    return tops;
  }

  // A warp has one sheet of 32 keys. A lane has columns 8 g to 8 g + 7 of its eight keys, and
  // their weights for row g.
  __device__ __forceinline__ void weigh(bool is_again) const {
    Tops found, tops = tops_of_row(is_again ? &found : nullptr);
    if (is_again) {
      if (__all_sync(Block::kAllLanes, found.exponent() == tops.exponent())) return;
      tops = found;
    }
    const int sheets = Sheet::count_for(call_.values.size), sharing = sheets == 3 ? 4 : sheets;
    const int sheet = warp() % sharing;
    const float unit = power_of_two<float>(-tops.exponent());
    const Tokens values = lines_of(call_.values);
    int32_t sums[4][3][4] = {};
    Added<int64_t> total;
    Tops own{tops.score};
#pragma unroll 1
    for (int first = keys_.first + warp() / sharing * 32; sheet < sheets && first < keys_.end();
         first += kWarps / sharing * 32) {
      const auto key_of = [&](int i) { return first + i / 4 * 16 + 4 * c() + i % 4; };
      Pack<float, 4> scores[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        scores[half] = load_aligned<4>(scores_of(min(g(), group_.rows - 1)) + key_of(4 * half));
      }
      bool is_hidden = true;
#pragma unroll
      for (int i = 0; i < 8; ++i) is_hidden &= scores[i / 4].get(i % 4) == -INFINITY;
      // A dense cache is often masked beyond its length.
      if (call_.mask && __all_sync(Block::kAllLanes, is_hidden)) continue;
      Sheet::Chunk chunks[8];
      int largest[8];
      load_values(values, first, sheet, sheets, chunks, largest);

      uint32_t weights[2][3], of_step = 0;
      float scales[8], height = -INFINITY;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t numbers[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const fast::ValueRounder rounder(largest[4 * half + i]);
          const float score = scores[half].get(i), weight = fast::weight_of(score, tops.score);
          height = fmaxf(height, fast::height_of(score, tops.score, rounder.exponent));
          of_step += fast::biased_weight(weight), scales[4 * half + i] = rounder.scale;
          numbers[i] = fast::biased_weight(weight, rounder.power, unit);
        }
        split_digits(numbers, weights[half]);
      }
      total.value += of_step - 8 * fast::kWeightBits, own.add_height(height);
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        uint32_t digits[2][4];  // by rising weight
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          uint32_t numbers[4], both[2];
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            const int key = i / 2 * 4 + k;
            numbers[k] = fast::ValueRounder::offset_digits(chunks[key].widened(2 * word + i % 2), scales[key]);
          }
          split_digits(numbers, both);
          digits[0][i] = both[0] ^ kLowDigitOffsets, digits[1][i] = both[1];
        }
#pragma unroll
        for (int i = 1; i < 6; ++i) {
          multiply_bytes<true>(sums[word][i / 2 + i % 2 - 1], digits[i % 2], weights[0][i / 2],
                               weights[1][i / 2]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const auto& levels = sums[i / 4];
      memory_.sums[warp()][2 * c() + i % 2][8 * g() + i / 2] =
          fast::sum_of_digits(levels[0][i % 4], levels[1][i % 4], levels[2][i % 4]);
    }
    merge_in_quads(Block{}, total), merge_in_quads(Block{}, own);
    if (c() == 0) memory_.totals[warp()][g()] = total.value, memory_.heights[warp()][g()] = own.height;
    __syncthreads();
    store_record(sharing, is_again);
  }

  // Also gives the greatest magnitude in each key's whole line.
  __device__ __forceinline__ void load_values(const Tokens& values, int first, int sheet, int sheets,
                                              Sheet::Chunk (&chunks)[8], int (&largest)[8]) const {
    const char* lines[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int key = first + i / 4 * 16 + 4 * c() + i % 4;
      lines[i] = values[min(max(key, group_.keys.first), group_.keys.end() - 1)];
    }
    fast::Largest found[8];
    const auto load = [&](int from, Sheet::Chunk (&to)[8]) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        to[i] = load_terms<BFloat16, 8>(call_.values, lines[i], Sheet::kSide * from + 8 * g());
    };
    const auto measure = [&](const Sheet::Chunk (&own)[8]) {
#pragma unroll
      for (int i = 0; i < 32; ++i) found[i / 4].add(own[i / 4].words[i % 4]);
    };
    load(sheet, chunks);
#pragma unroll 1
    for (int other = 1; other < sheets; ++other) {
      Sheet::Chunk others[8];
      load((sheet + other) % sheets, others), measure(others);
    }
    measure(chunks);
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      const uint32_t a = found[i].halves, b = found[i + 1].halves;
      const uint32_t both = across_quads(__vmaxu2(__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632)),
                                         [](uint32_t x, uint32_t y) { return __vmaxu2(x, y); });
      largest[i] = both & 0xffff, largest[i + 1] = both >> 16;
    }
  }

  __device__ __forceinline__ void store_record(int sharing, bool is_again) const {
    const int size = call_.values.size;
    for (int i = threadIdx.x; i < group_.rows * size; i += kMostThreads) {
      const int row = i / size, column = i % size;
      int64_t sum = 0;
      for (int own = column / Sheet::kSide; own < kWarps; own += sharing)
        sum += memory_.sums[own][row][column % Sheet::kSide];
      own_record().sums()[i] = sum;
    }
    if (is_again || threadIdx.x >= kRows) return;
    int64_t total = 0;
    float height = -INFINITY;
    for (int own = 0; own < kWarps; own += sharing) {
      total += memory_.totals[own][threadIdx.x];
      height = fmaxf(height, memory_.heights[own][threadIdx.x]);
    }
    own_record().totals[threadIdx.x] = total;
    own_record().heights[threadIdx.x] = threadIdx.x < group_.rows ? height : -INFINITY;
  }

  // The blocks of a group's parts share its results. A quad has each.
  __device__ __forceinline__ void finish() const {
    constexpr int kAtOnce = kMostThreads / 4;
    const int size = call_.values.size, results = group_.rows * size, parts = job_.parts;
    int first = blockIdx.x % parts * kAtOnce;
    if (first >= results) return;
    Tops tops;
    tops_of_row(&tops);
    Added<int64_t> total;
#pragma unroll 4
    for (int part = c(); part < parts; part += 4) total.value += record(part).totals[g()];
    merge_in_quads(Block{}, total);
    for (; first < results; first += parts * kAtOnce) {
      const int index = first + threadIdx.x / 4, row = min(index, results - 1) / size;
      Added<int64_t> sum;
#pragma unroll 4
      for (int part = c(); index < results && part < parts; part += 4)
        sum.value += record(part).sums()[index];
      merge_in_quads(Block{}, sum);
      const auto of_row = [&](auto own) { return __shfl_sync(Block::kAllLanes, own, 4 * row); };
      const fast::Quotient quotient({of_row(tops.score), of_row(tops.height)}, of_row(total.value), 1);
      if (index >= results || c() != 0) continue;
      char* line = call_.queries_of(job_.out, group_.sequence, group_.head(row))[group_.query(row)];
      reinterpret_cast<BFloat16*>(line)[index % size] = narrow<BFloat16>(quotient.of(sum.value));
    }
  }

  const RowGroupJob& job_;
  const Attention& call_;
  Memory& memory_;
  const RowGroup group_;
  const Range keys_;
};

}  // namespace

void run_fast_rows(const AttentionPlan& plan, bool takes_lone_queries, DeviceStream stream) {
  const auto schedule = std::max(plan.call.keys.size, plan.call.values.size) <= 2 * Sheet::kSide
                            ? schedule_row_groups<FastRows<2>, LaunchBlocks>
                            : schedule_row_groups<FastRows<Sheet::kMostOfHead>, LaunchBlocks>;
  schedule(plan, takes_lone_queries, card_of(stream.device).processors, LaunchBlocks{stream});
}

}  // namespace exact::cuda
