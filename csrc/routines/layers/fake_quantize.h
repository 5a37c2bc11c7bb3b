// (quantize(x) - zero_point) * scale, and whether x was within the range, with a scale for each c.
#pragma once

#include "../../math/quantize/grids.h"
#include "../any_float.h"

namespace exact::routines {

template <int Count>
struct FakeQuantize {
  AnyFloats from, to;
  const float* scales;
  const int64_t *zeros, *is_on;
  uint8_t* mask;
  int64_t channels, length;
  float least, most;

  EXACT_INLINE void operator()(uint64_t index) const {
    const int64_t first = take_digit(index, runs_of(length, Count)) * Count;
    const AnyFloats::Patch patch{int64_t(index) * length + first,
                                 int(lesser(Count, length - first))};
    const int64_t channel = take_digit(index, channels);
    const float scale = scales[channel], zero = zeros[channel];
    const bool is_off = is_on && *is_on == 0;
    float x[1][Count];
    from.load(patch, x);
    Vector<uint8_t, Count> is_inside;
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) {
      const float own = x[0][c];
      const float code =
          IntegerGrid<int32_t>::place(own, scale, zero, Bounds<float>{least - 1, most + 1}) -
          kRoundingBias<float>;
      const float kept = code < least  ? least
                         : code > most ? most
                                       : code,
                  faked = (kept - zero) * scale;
      x[0][c] = (is_off | (own != own)) ? own : faked;
      is_inside.at[c] = is_off | ((kept == code) & (own == own));
    }
    to.store(patch, x);
    if (patch.count == Count && is_inside.suits(mask + patch.first))
      return is_inside.store(mask + patch.first);
    EXACT_UNROLL_ALL_ON_GPU
    for (int c = 0; c < Count; ++c) {
      if (c < patch.count) mask[patch.first + c] = is_inside.at[c];
    }
  }
};

// The fourth operand is a switch. The options are the range, which the zero points lie in.
template <class Backend>
void fake_quantize(const Call& call, Backend& backend) {
  constexpr int kLanes = kOnGpu ? 8 : 32;
  const int64_t least = call.options[0], most = call.options[1];
  require(call.dtype == DType::float32 && call.tensors[0].dtype != DType::float64 &&
              call.tensors[4].dtype != DType::float64 && -least <= 1 << 16 && most <= 1 << 16,
          "it is for short floats, and codes of up to 16 bits");
  const FakeQuantize<kLanes> kernel{call.tensors[0],
                                    call.tensors[4],
                                    call.data<float>(1),
                                    call.data<int64_t>(2),
                                    call.data<int64_t>(3),
                                    call.data<uint8_t>(5),
                                    call['c'],
                                    call['i'],
                                    float(least),
                                    float(most)};
  each(backend, kernel, call['a'] * call['c'] * runs_of(call['i'], kLanes), 4 * kLanes);
}

}  // namespace exact::routines
