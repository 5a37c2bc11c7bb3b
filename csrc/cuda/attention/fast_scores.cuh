// The first phase of fast attention for decoding: the scores, and each row's tops. A quad has keys
// g and g + 8, and a lane their scores for rows 2 c and 2 c + 1.
#pragma once

#include "fast_part.cuh"

namespace exact::cuda {

template <int Sheets>
struct FastScores : FastPart {
  using Share = gpu::LineShare<Sheets>;

  __device__ __forceinline__ void run() const {
    Tops tops[2];
    const Range shown = call.mask ? shown_keys() : keys;
    job.guesses ? score<false>(shown, tops) : score<true>(shown, tops);
    Tops all = of_block(tops);
    if (job.guesses) guess(shown, all, tops), all = of_block(tops);
    if (warp() == 0 && c() == 0) own_record().guessed[g()] = all, own_record().keys = shown;
  }

 private:
  __device__ __forceinline__ Tops of_block(Tops (&tops)[2]) const {
    merge_across_quads(tops[0]), merge_across_quads(tops[1]);
    return across_warps(tops, 2 * c(), g() == 0 ? 2 : 0);
  }

  __device__ __forceinline__ bool has_row(int i) const { return 2 * c() + i < group.rows; }

  static __device__ __forceinline__ float exponent_of(Share values) {
    return fast::ValueRounder(values.largest(Block{})).exponent;
  }

  struct Unused {
    template <class... Any>
    __device__ Unused(const Any&...) {}
  };

  struct Hull {
    Range range{0, 0};

    __device__ void merge(Hull other) { range = range.joined(other.range); }
  };

  // A mask often hides most of a dense cache. It starts at a whole step.
  __device__ __forceinline__ Range shown_keys() const {
    Hull hull;
    for (int row = 0; row < group.rows; ++row) {
      const Matrix mask = call.mask.of(group.sequence.index, group.head(row));
      const int query = group.query(row);
      if (row > 0 && call.mask.head_stride == 0 && query == group.query(row - 1)) continue;
#pragma unroll 4
      for (int key = keys.first + threadIdx.x; key < keys.end(); key += 32 * kWarps) {
        if (call.added_to_score(mask, query, key) != -INFINITY) hull.merge({{key, 1}});
      }
    }
    gpu::merge_among<0, 5>(Block{}, hull);
    const Range steps = across_warps(&hull, g(), c() == 0).range.runs(kKeysOfWarp);
    return Range{steps.first * kKeysOfWarp, steps.count * kKeysOfWarp}.within(keys);
  }

  template <bool ReadsValues>
  __device__ __forceinline__ void score(Range shown, Tops (&tops)[2]) const {
    using Stream = std::conditional_t<ReadsValues, LineStream<Sheets, 1>, LoneStream<Sheets>>;
    const int start = shown.first + kKeysOfWarp * warp();
    if (start >= shown.end()) return;
    const Sequence& sequence = group.sequence;
    Stream lines(*this, call.keys, shown, 0);
    std::conditional_t<ReadsValues, Stream, Unused> values(*this, call.values, shown,
                                                           int(Stream::kBytes));
    const int own = min(g(), group.rows - 1);
    Share query =
        Share::of(call.queries,
                  call.queries_of(call.queries, sequence, group.head(own))[group.query(own)], c());
    const float of_quad = fast::scale_in_bits(call.scale) * query.template round<true>(Block{});
    float to_bits[2], *scores[2], highest[2] = {-INFINITY, -INFINITY};
    Range seen[2];
    Matrix masks[2] = {call.mask.first, call.mask.first};
    for (int i = 0; i < 2; ++i) {
      const int row = 2 * c() + i, line = group.query(row);
      to_bits[i] = __shfl_sync(Block::kAllLanes, of_quad, 4 * row), scores[i] = scores_of(row);
      seen[i] = call.keys_seen_by(sequence, {line, has_row(i)});
      if (call.mask) masks[i].data = call.mask.of(sequence.index, group.head(row)).at(line, 0);
    }
#pragma unroll 1
    for (int first = start; first < shown.end(); first += kKeysAtOnce) {
      const auto key_of = [&](int i) { return first + g() + i / 2 * 8; };
      float added[4], p[4] = {}, exponents[2] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) added[i] = seen[i % 2].has(key_of(i)) ? 0 : -INFINITY;
      if (call.mask) read_mask(added, masks, key_of);
      Share halves[2];
      auto& chunks = reinterpret_cast<Sheet::Chunk(&)[2][2 * Sheets]>(halves);
      lines.template take<8, 4, 1 + ReadsValues>(chunks, g(), c());
      halves[0].template round<false>(Block{}), halves[1].template round<false>(Block{});
#pragma unroll
      for (int i = 0; i < 4 * Sheets; ++i) {
        const auto word = [&](const Share& of, int k) {
          return of.chunks[i / 2].words[i % 2 * 2 + k];
        };
        multiply_add(
            p, {word(halves[0], 0), word(halves[1], 0), word(halves[0], 1), word(halves[1], 1)},
            word(query, 0), word(query, 1));
      }
      if constexpr (ReadsValues) {
        values.template take<8, 4, 2>(chunks, g(), c());
        exponents[0] = exponent_of(halves[0]), exponents[1] = exponent_of(halves[1]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        p[i] = added[i] == -INFINITY ? -INFINITY : fmaf(p[i], to_bits[i % 2], added[i]);
        highest[i % 2] = larger_or_nan(highest[i % 2], p[i]);
        if (has_row(i % 2)) scores[i % 2][key_of(i)] = p[i];
      }
#pragma unroll
      for (int i = 0; ReadsValues && i < 2; ++i) {
        tops[i].raise(highest[i]);
        tops[i].add_height(fmaxf(fast::height_of(p[i], tops[i].score, exponents[0]),
                                 fast::height_of(p[i + 2], tops[i].score, exponents[1])));
      }
    }
    tops[0].raise(highest[0]), tops[1].raise(highest[1]);
  }

  template <class KeyOf>
  __device__ __forceinline__ void read_mask(float (&added)[4], const Matrix (&masks)[2],
                                            KeyOf key_of) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (added[i] == 0) added[i] = call.added_to_score(masks[i % 2], 0, key_of(i));
      if (added[i] != -INFINITY) added[i] = fast::mask_in_bits(added[i]);
    }
  }

  // Each lane looks at a few keys' scores, and then each quad reads the values of one that counts.
  __device__ __forceinline__ void guess(Range shown, Tops of_row, Tops (&tops)[2]) const {
    constexpr int kKeys = 4;
    const auto top_of = [&](int row) {
      return __shfl_sync(Block::kAllLanes, of_row.score, 4 * row);
    };
    tops[0] = {top_of(2 * c())}, tops[1] = {top_of(2 * c() + 1)};
    const Tokens values = lines_of(call.values);
    uint8_t* const listed = reinterpret_cast<uint8_t*>(memory.sums[warp()]);
#pragma unroll 1
    for (int first = shown.first + 32 * kKeys * warp(); first < shown.end();
         first += 32 * kKeys * kWarps) {
      const int lane = threadIdx.x % 32,
                own = min(first + kKeys * lane, (shown.end() - 1) & -kKeys);
      uint32_t counts = 0;
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row >= group.rows) break;
        const auto scores = gpu::load_aligned<kKeys>(scores_of(row) + own);
        const float least = __fadd_rd(top_of(row), -2);
#pragma unroll
        for (int i = 0; i < kKeys; ++i) counts |= uint32_t(scores.get(i) > least) << i;
      }
      if (own != first + kKeys * lane) counts = 0;
      int count = 0;
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
        const uint32_t lanes = __ballot_sync(Block::kAllLanes, counts >> i & 1);
        if (counts >> i & 1) listed[count + __popc(lanes & ((1u << lane) - 1))] = kKeys * lane + i;
        count += __popc(lanes);
      }
      __syncwarp();
#pragma unroll 1
      for (int done = 0; done < count; done += 8) {
        const int key = first + listed[min(done + g(), count - 1)];
        float scores[2];
        for (int i = 0; i < 2; ++i)
          scores[i] = has_row(i) ? scores_of(2 * c() + i)[key] : -INFINITY;
        const float exponent = exponent_of(Share::template of<true>(call.values, values[key], c()));
        for (int i = 0; i < 2; ++i)
          tops[i].add_height(fast::height_of(scores[i], tops[i].score, exponent));
      }
      __syncwarp();
    }
  }
};

}  // namespace exact::cuda
