// Max pooling. The options are three each of kernel sizes, strides, paddings and dilations.
#pragma once

#include "../exact_dot.h"
#include "pixels.h"

namespace exact::routines {

struct PoolingAxis {
  int32_t kernel, stride, padding, dilation;

  PoolingAxis(const Call& call, int d)
      : kernel(call.options[d]),
        stride(lesser(call.options[3 + d], 1 << 30)),
        padding(call.options[6 + d]),
        dilation(call.options[9 + d]) {
    require(kernel > 0 && stride > 0 && padding >= 0 && dilation > 0 &&
                double(call.options[d]) * call.options[9 + d] + call.options[6 + d] < 1 << 30,
            "kernel_size, stride, padding or dilation is out of range");
  }

  struct Run {
    int32_t first, end;
  };

  // Those of a result's inputs that exist.
  EXACT_INLINE Run inputs(int32_t result, int64_t extent) const {
    int32_t first = result * stride - padding;
    const int32_t end = lesser(first + (kernel - 1) * dilation + 1, extent);
    while (first < 0) first += dilation;
    return {first, end};
  }

  // The results whose windows span an input.
  EXACT_INLINE Run results(int32_t input, int64_t extent) const {
    const int32_t before = input + padding - (kernel - 1) * dilation - 1;
    return {before < 0 ? 0 : int32_t(uint32_t(before) / stride + 1),
            int32_t(lesser(uint32_t(input + padding) / stride + 1, extent))};
  }
};

// As in torch: the first of the largest elements wins, or the last NaN.
template <class F, int Count>
struct MaxPool {
  Pixels<Count> pixels;
  PoolingAxis axes[3];
  AnyFloats from, to;
  int64_t* indices;

  EXACT_INLINE void operator()(int64_t index) const {
    const auto own = pixels.member(index);
    const int64_t* sides = pixels.from;
    PoolingAxis::Run runs[3];
    EXACT_UNROLL
    for (int d = 0; d < 3; ++d) runs[d] = axes[d].inputs(own.at[d], sides[d]);
    const int64_t first = (runs[0].first * sides[1] + runs[1].first) * sides[2] + runs[2].first;
    F best[1][Count];
    typename Format<F>::Bits winners[Count] = {};  // from the first
    for (F& value : best[0]) value = -INFINITY;
    for (int32_t z = runs[0].first; z < runs[0].end; z += axes[0].dilation) {
      for (int32_t y = runs[1].first; y < runs[1].end; y += axes[1].dilation) {
        EXACT_UNROLL_ON_GPU
        for (int32_t x = runs[2].first; x < runs[2].end; x += axes[2].dilation) {
          const int64_t place = (z * sides[1] + y) * sides[2] + x;
          F values[1][Count];
          from.load(pixels.source(own, place), values);
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) {
            const bool wins = (values[0][c] > best[0][c]) | (values[0][c] != values[0][c]);
            best[0][c] = wins ? values[0][c] : best[0][c];
            winners[c] = wins ? uint32_t(place - first) : winners[c];
          }
        }
      }
    }
    to.store(own.result, best);
    if (!kOnGpu && own.result.count == Count && own.result.stride == 1) {
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) indices[own.result.first + c] = first + winners[c];
      return;
    }
    EXACT_UNROLL_ALL_ON_GPU
    for (int c = 0; c < Count; ++c) {
      if (c < own.result.count)
        indices[own.result.first + c * own.result.stride] = first + winners[c];
    }
  }
};

// Each input gets the exact sum of the gradients of the windows that it won.
template <int Count>
struct MaxPoolBackward {
  static constexpr int kLeastBlocks = 3;

  Pixels<Count> pixels;
  PoolingAxis axes[3];
  AnyFloats from, to;
  const int64_t* indices;

  using Member = typename Pixels<Count>::Member;

  EXACT_INLINE int64_t place_of(const Member& own) const {
    return (own.at[0] * pixels.to[1] + own.at[1]) * pixels.to[2] + own.at[2];
  }

  // Calls visit(patch).
  template <class Visitor>
  EXACT_INLINE void each_window(const Member& own, Visitor visit) const {
    const int64_t* sides = pixels.from;
    PoolingAxis::Run runs[3];
    EXACT_UNROLL
    for (int d = 0; d < 3; ++d) runs[d] = axes[d].results(own.at[d], sides[d]);
    for (int32_t z = runs[0].first; z < runs[0].end; ++z) {
      for (int32_t y = runs[1].first; y < runs[1].end; ++y) {
        for (int32_t x = runs[2].first; x < runs[2].end; ++x)
          visit(pixels.source(own, (z * sides[1] + y) * sides[2] + x));
      }
    }
  }

  struct Terms {
    const MaxPoolBackward& of;
    Member own;
    int lane;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      of.each_window(own, [&](AnyFloats::Patch patch) EXACT_LAMBDA {
        const int64_t at = patch.first + lane * patch.stride;
        if (of.indices[at] == of.place_of(own)) sum.add(of.from[at], 1.0);
      });
    }
  };

  EXACT_RARE void redo(int64_t index, int lane) const {
    const Member own = pixels.member(index);
    store_dot(Terms{*this, own, lane}, to.dtype,
              to.from(own.result.first + lane * own.result.stride).data);
  }

  EXACT_INLINE void operator()(int64_t index) const {
    const Member own = pixels.member(index);
    const int64_t place = place_of(own);
    double sums[1][Count] = {}, lost[Count] = {};
    each_window(own, [&](AnyFloats::Patch patch) EXACT_LAMBDA {
      double slopes[1][Count];
      int64_t winners[Count];
      if (!kOnGpu && patch.count == Count && patch.stride == 1) {
        memcpy(winners, indices + patch.first, sizeof(winners));
      } else {
        EXACT_UNROLL_ALL_ON_GPU
        for (int c = 0; c < Count; ++c)
          winners[c] = indices[patch.first + lesser(c, patch.count - 1) * patch.stride];
      }
      from.load(patch, slopes);
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) {
        auto sum = two_sum(sums[0][c], winners[c] == place ? slopes[0][c] : 0.0);
        sums[0][c] = sum.sum, lost[c] += libm::fabs(sum.error);
      }
    });
    uint32_t open = lanes_with(lost);
    // A store to 16 bits goes through float32, which must then not round.
    if (to.element_bytes() == 2) {
      EXACT_EACH_LANE
      for (int c = 0; c < Count; ++c) sums[0][c] = float_for<Half>(sums[0][c]);
    }
    to.store(own.result, sums);
    open &= ~0u >> (32 - own.result.count);
    EXACT_KEEP_LOOP
    for (int c = 0; open != 0; open >>= 1, ++c) {
      if (open & 1) redo(index, c);
    }
  }
};

inline constexpr int kPoolingLanes = kOnGpu ? 4 : 32;

template <class Backend>
void max_pool(const Call& call, Backend& backend) {
  const View &from = call.tensors[0], &to = call.tensors[1];
  const auto pixels = pixels_of<kPoolingLanes>(from, to);
  require(from.dtype == to.dtype && pixels.from[0] * pixels.from[1] * pixels.from[2] <= UINT32_MAX,
          "an image must have fewer than 2^32 places");
  const auto run = [&](auto real) {
    const MaxPool<decltype(real), kPoolingLanes> kernel{
        pixels, {{call, 0}, {call, 1}, {call, 2}}, from, to, call.data<int64_t>(2)};
    each(backend, kernel, pixels.members(),
         kPoolingLanes * (8 + call.options[0] * call.options[1] * call.options[2]));
  };
  from.dtype == DType::float64 ? run(double{}) : run(float{});
}

template <class Backend>
void max_pool_backward(const Call& call, Backend& backend) {
  const View &from = call.tensors[0], &to = call.tensors[2];
  const auto pixels = pixels_of<kPoolingLanes>(from, to);
  const MaxPoolBackward<kPoolingLanes> kernel{
      pixels, {{call, 0}, {call, 1}, {call, 2}}, from, to, call.data<int64_t>(1)};
  each(backend, kernel, pixels.members(), 16 * kPoolingLanes);
}

}  // namespace exact::routines
