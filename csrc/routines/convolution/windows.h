// A correlation's image, weight or result as a matrix for each group. A row is the window of one
// sample and place, and holds the channels of each tap in turn.
#pragma once

#include <optional>

#include "correlation.h"

namespace exact::routines {

// The strides are those that Loop and Axis have for an image.
struct Windows {
  AnyFloats values;
  Loop samples, groups, channels;
  Axis axes[3];
  bool hides = false;  // whether a tap outside is -0, which then stands nowhere else

  static Windows of_image(const Correlation& of) {
    const bool hides = !of.has_zero_terms && of.is_padded();
    return {of.image, of.samples, of.groups, of.inputs, {of.axes[0], of.axes[1], of.axes[2]},
            hides};
  }

  static Windows of_weight(const Correlation& of) {
    Windows own{of.weight,
                {of.outputs.size, of.outputs.weight},
                {of.groups.size, of.groups.weight},
                {of.inputs.size, of.inputs.weight},
                {}};
    for (int d = 0; d < 3; ++d)
      own.axes[d] = {1, of.axes[d].taps, of.axes[d].taps, 1, 1, 0, of.axes[d].weight};
    return own;
  }

  static Windows of_results(const Correlation& of) {
    Windows own{of.out,
                {of.samples.size, of.samples.out},
                {of.groups.size, of.groups.out},
                {of.outputs.size, of.outputs.out},
                {}};
    for (int d = 0; d < 3; ++d)
      own.axes[d] = {of.axes[d].size, of.axes[d].size, 1, 1, 1, 0, of.axes[d].out};
    return own;
  }

  EXACT_INLINE int64_t rows() const {
    return samples.size * axes[0].size * axes[1].size * axes[2].size;
  }
  EXACT_INLINE int64_t taps() const { return int64_t(axes[0].taps) * axes[1].taps * axes[2].taps; }
  bool is_padded() const {
    return axes[0].is_padded() || axes[1].is_padded() || axes[2].is_padded();
  }

  // Of the first tap of the first row.
  AnyFloats origin() const {
    int64_t offset = 0;
    for (const Axis& axis : axes) offset -= axis.padding * axis.image;
    return values.from(offset);
  }

  // The stride of its rows, if it is such a matrix as it lies, with `width` channels for a tap.
  std::optional<int64_t> row_stride(int64_t width) const {
    if (is_padded() || width != channels.size || (width > 1 && channels.image != 1)) return {};
    Loop all;
    for (int d = 2; d >= 0; --d) {
      const Axis& axis = axes[d];
      if (axis.taps > 1 && axis.dilation * axis.image != width) return {};
      width *= axis.taps;
      if (!join(all, {axis.size, axis.stride * axis.image})) return {};
    }
    if (!join(all, samples)) return {};
    // Rows that overlap so far would pass for columns.
    if (all.size > 1 && all.image == 1 && width > 1) return {};
    return all.size == 1 ? width : all.image;
  }

 private:
  static bool join(Loop& inner, const Loop& outer) {
    if (inner.size == 1) return inner = outer, true;
    const bool continues = outer.size == 1 || outer.image == inner.size * inner.image;
    return inner.size *= outer.size, continues;
  }
};

// To dense rows with `width` channels for each tap, or back from them.
template <class Bits>
struct CopyWindows {
  // A member has some runs of one tap's channels.
  static constexpr int kRun = kOnGpu ? 8 : 1 << 30, kRuns = kOnGpu ? 4 : 1;

  Windows windows;
  Bits* dense;
  int64_t width;
  bool is_back;

  EXACT_INLINE int64_t members_of_tap() const { return runs_of(width, int64_t(kRun) * kRuns); }

  EXACT_INLINE void operator()(uint64_t index) const {
    const Axis* axes = windows.axes;
    const int64_t stride = windows.channels.image;
    // Neighbours read neighbours.
    const bool has_places_first = kOnGpu && stride != 1 && axes[2].taps == 1;
    int32_t taps[3], places[3];
    if (has_places_first) places[2] = take_digit(index, axes[2].size);
    const int64_t first = take_digit(index, members_of_tap()) * kRun;
    EXACT_UNROLL
    for (int d = 2; d >= 0; --d) taps[d] = take_digit(index, axes[d].taps);
    if (!has_places_first) places[2] = take_digit(index, axes[2].size);
    places[1] = take_digit(index, axes[1].size), places[0] = take_digit(index, axes[0].size);
    int64_t row = index, tap = 0;
    int64_t offset = take_digit(index, windows.samples.size) * windows.samples.image;
    offset += index * windows.groups.image + first * stride;
    bool is_inside = true;
    EXACT_UNROLL
    for (int d = 0; d < 3; ++d) {
      const int32_t input = axes[d].input(places[d], taps[d]);
      offset += input * axes[d].image, is_inside &= axes[d].has(input);
      row = row * axes[d].size + places[d], tap = tap * axes[d].taps + taps[d];
    }
    Bits* own = reinterpret_cast<Bits*>(windows.values.data) + offset;
    Bits* run = dense + (row * windows.taps() + tap) * width + first;
    const int length = width - first, present = is_inside ? windows.channels.size - first : 0;
    const Bits hidden = windows.hides ? Bits(1) << (8 * sizeof(Bits) - 1) : 0;
    if constexpr (kOnGpu) {
      using Run = Vector<Bits, kRun>;
      const int apart = members_of_tap() * kRun, count = is_back ? present : length;
      const Bits* from = is_back ? run : own;
      Bits* to = is_back ? own : run;
      const int64_t from_step = is_back ? 1 : stride, to_step = is_back ? stride : 1;
      Run values[kRuns];
      EXACT_UNROLL
      for (int k = 0; k < kRuns; ++k, from += apart * from_step) {
        if (k * apart + kRun <= present && from_step == 1 && Run::suits(from)) {
          values[k] = Run::from(from);
        } else if (k * apart < count) {
          EXACT_UNROLL
          for (int i = 0; i < kRun; ++i)
            values[k].at[i] = k * apart + i < present ? from[i * from_step] : hidden;
        }
      }
      EXACT_UNROLL
      for (int k = 0; k < kRuns; ++k, to += apart * to_step) {
        if (k * apart >= count) break;
        if (hidden && is_inside) {
          EXACT_UNROLL
          for (Bits& value : values[k].at) value = value == hidden ? 0 : value;
        }
        if (k * apart + kRun <= count && to_step == 1 && Run::suits(to)) {
          values[k].store(to);
        } else {
          EXACT_UNROLL
          for (int i = 0; i < kRun; ++i) {
            if (k * apart + i < count) to[i * to_step] = values[k].at[i];
          }
        }
      }
    } else if (is_back) {
      for (int i = 0; i < present; ++i) own[i * stride] = run[i];
    } else {
      for (int i = 0; i < present; ++i) run[i] = own[i * stride] == hidden ? 0 : own[i * stride];
      for (int i = present > 0 ? present : 0; i < length; ++i) run[i] = is_inside ? 0 : hidden;
    }
  }
};

// For Gather. The two tables are those of the rows, and of the taps and channels.
struct TabulateWindows {
  Windows windows;
  int32_t* tables[2];
  int64_t counts[2];

  EXACT_INLINE int64_t padded(int which) const {
    return runs_of(counts[which], Gather::kPadding) * Gather::kPadding;
  }

  EXACT_INLINE void operator()(int64_t i) const {
    const bool is_row = i < padded(0);
    i -= is_row ? 0 : padded(0);
    uint64_t index = lesser(i, (is_row ? counts[0] : counts[1]) - 1);
    int64_t offset = is_row ? 0 : take_digit(index, windows.channels.size);
    EXACT_UNROLL
    for (int d = 2; d >= 0; --d) {
      const Axis& axis = windows.axes[d];
      offset += take_digit(index, is_row ? axis.size : axis.taps) *
                (is_row ? axis.stride : axis.dilation) * axis.image;
    }
    (is_row ? tables[0] : tables[1])[i] = (offset + index * windows.samples.image) / 4;
  }
};

}  // namespace exact::routines
