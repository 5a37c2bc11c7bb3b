// Depthwise correlations of planes on the CPU. A thread widens a tile of a few channels once, with
// its padding, so that each tap is then a plain loop over vectors.
#pragma once

#include "direct_weight.h"

namespace exact::routines {

template <class T, int Count, bool HasFma>
struct DepthwiseTiles {
  static constexpr int kHeight = 16, kWidth = 64;  // of a tile's results, at most
  static constexpr int kAtOnce = 2;                // results of a row; a tile may overhang for it

  using Channels = double[Count];

  Correlation of;

  static bool suits(const Correlation& of) {
    const DepthwiseTiles tiles{of};
    return of.inputs.size == 1 && of.outputs.size == 1 && of.groups.size >= Count / 2 &&
           of.axes[0].size == 1 && of.axes[0].taps == 1 && of.axes[0].has(-of.axes[0].padding) &&
           double(tiles.reach(1, tiles.height())) * tiles.pitch() <=
               8.0 * tiles.height() * tiles.width() + 256;
  }

  EXACT_INLINE int height() const { return lesser(kHeight, of.axes[1].size); }
  EXACT_INLINE int width() const {
    return runs_of(lesser(kWidth, of.axes[2].size), kAtOnce) * kAtOnce;
  }
  EXACT_INLINE int64_t reach(int d, int results) const {
    return of.axes[d].input(results - 1, of.axes[d].taps - 1) + of.axes[d].padding + 1;
  }
  EXACT_INLINE int64_t pitch() const { return reach(2, width()); }
  EXACT_INLINE int64_t inputs() const { return reach(1, height()) * pitch(); }
  EXACT_INLINE int64_t blocks() const { return runs_of(of.groups.size, Count); }
  EXACT_INLINE int64_t tiles() const {
    return of.samples.size * runs_of(of.axes[1].size, kHeight) * runs_of(of.axes[2].size, kWidth);
  }

  struct Tile {
    Site site;
    int channels, rows, columns;
  };

  EXACT_INLINE Tile tile(int64_t block, uint64_t index) const {
    Site site;
    site.move(step_of(of.groups, 1), block * Count);
    site.move(step_of_place(of, 2, kWidth), take_digit(index, runs_of(of.axes[2].size, kWidth)));
    site.move(step_of_place(of, 1, kHeight), take_digit(index, runs_of(of.axes[1].size, kHeight)));
    site.move(step_of(of.samples), index);
    return {site, int(lesser(Count, of.groups.size - block * Count)),
            int(lesser(kHeight, of.axes[1].size - site.places[1])),
            int(lesser(kWidth, of.axes[2].size - site.places[2]))};
  }

  // Fills `length` places of `to`, of which those from `first` up to `end` are in memory.
  static EXACT_INLINE void widen_row(const T* from, int64_t stride, int64_t lane_stride,
                                     int channels, int64_t first, int64_t end, int64_t length,
                                     Channels* to, LastBits<Count>& seen) {
    first = std::clamp<int64_t>(first, 0, length), end = std::clamp(end, first, length);
    std::fill(to[0], to[first], 0), std::fill(to[end], to[length], 0);
    const auto take = [&](auto of_lane) EXACT_LAMBDA {
      LastBits<Count> own = seen;
      for (int64_t x = first; x < end; ++x) {
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const float value = of_lane(from + x * stride, c);
          to[x][c] = value, own.add(c, value);
        }
      }
      seen = own;
    };
    if (channels < Count) {
      take([=](const T* at, int c)
               EXACT_LAMBDA { return c < channels ? widened(at[c * lane_stride]) : 0; });
    } else if (lane_stride == 1) {
      take([](const T* at, int c) EXACT_LAMBDA { return widened(at[c]); });
    } else {
      take([=](const T* at, int c) EXACT_LAMBDA { return widened(at[c * lane_stride]); });
    }
  }

  EXACT_INLINE void widen_inputs(const Tile& own, Channels* to, LastBits<Count>& seen) const {
    const Axis &down = of.axes[1], &across = of.axes[2];
    const int32_t left = across.input(own.site.places[2], 0);
    const T* image = reinterpret_cast<const T*>(of.image.data) + own.site.image +
                     left * across.image - of.axes[0].padding * of.axes[0].image;
    for (int32_t row = 0; row < reach(1, own.rows); ++row) {
      const int32_t y = down.input(own.site.places[1], 0) + row;
      widen_row(image + y * down.image, across.image, of.groups.image, own.channels, -left,
                down.has(y) ? across.extent - left : 0, pitch(), to + row * pitch(), seen);
    }
  }
};

template <class T, int Count, bool HasFma>
struct CorrelateTiles : DepthwiseTiles<T, Count, HasFma> {
  using Tiles = DepthwiseTiles<T, Count, HasFma>;
  using Channels = typename Tiles::Channels;
  using Tiles::kAtOnce, Tiles::of;

  int64_t shared_bytes() const { return sizeof(Channels) * (1 + of.taps() + this->inputs()); }

  template <class Team>
  EXACT_INLINE void operator()(uint64_t item, const Team& team) const {
    const int64_t block = take_digit(item, this->blocks()), pitch = this->pitch();
    const auto own = this->tile(block, item);
    const Axis &down = of.axes[1], &across = of.axes[2];
    Channels* bias = reinterpret_cast<Channels*>(team.shared());
    Channels *weights = bias + 1, *inputs = weights + of.taps();
    LastBits<Count> of_bias, of_inputs, of_weights;
    Tiles::widen_row(
        reinterpret_cast<const T*>(of.bias.data) + (of.bias.data ? own.site.channel : 0), 0, 1,
        own.channels, 0, of.bias.data != nullptr, 1, bias, of_bias);
    for (int32_t k = 0; k < down.taps; ++k) {
      Tiles::widen_row(
          reinterpret_cast<const T*>(of.weight.data) + own.site.weight + k * down.weight,
          across.weight, of.groups.weight, own.channels, 0, across.taps, across.taps,
          weights + k * across.taps, of_weights);
    }
    this->widen_inputs(own, inputs, of_inputs);
    int32_t last_bits[Count];
    for (int c = 0; c < Count; ++c)
      last_bits[c] = lesser(of_bias[c], of_inputs[c] + of_weights[c]), (*bias)[c] += 0.0;

    for (int y = 0; y < own.rows; ++y) {
      for (int x = 0; x < own.columns; x += kAtOnce) {
        double sums[kAtOnce][Count], sizes[kAtOnce][Count];
        EXACT_UNROLL
        for (int j = 0; j < kAtOnce; ++j) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) sums[j][c] = (*bias)[c], sizes[j][c] = 0;
        }
        const Channels *row = inputs + y * down.stride * pitch + x * across.stride,
                       *weight = weights;
        for (int32_t i = 0; i < down.taps; ++i, row += down.dilation * pitch) {
          for (int32_t k = 0; k < across.taps; ++k, ++weight) {
            EXACT_UNROLL
            for (int j = 0; j < kAtOnce; ++j) {
              const double* met = row[k * across.dilation + j * across.stride];
              EXACT_EACH_LANE
              for (int c = 0; c < Count; ++c)
                add_product<HasFma>(met[c], (*weight)[c], sums[j][c], sizes[j][c]);
            }
          }
        }
        EXACT_UNROLL
        for (int j = 0; j < kAtOnce; ++j) {
          if (x + j < own.columns) store(own, y, x + j, sums[j], sizes[j], last_bits);
        }
      }
    }
  }

  EXACT_INLINE void store(const typename Tiles::Tile& own, int y, int x, const Channels& sums,
                          const Channels& sizes, const int32_t* last_bits) const {
    Vector<T, Count> results;
    uint32_t is_open[Count];
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) {
      Quick<float> quick = RunningSum{sums[c], sizes[c]}.rounded<T>(last_bits[c]);
      is_open[c] = (!quick.holds) | ((!of.has_zero_terms) & (quick.value != quick.value));
      results.set(c, quick.value);
    }
    T* to =
        reinterpret_cast<T*>(of.out.data) + own.site.out + y * of.axes[1].out + x * of.axes[2].out;
    if (own.channels == Count && of.groups.out == 1) {
      results.store(to);
    } else {
      for (int c = 0; c < own.channels; ++c) to[c * of.groups.out] = T{results.at[c]};
    }
    if (!any_of(is_open)) return;
    Site site = own.site;
    site.move(step_of_place(of, 1), y), site.move(step_of_place(of, 2), x);
    for (int c = 0; c < own.channels; ++c, site.move(step_of(of.groups, 1), 1)) {
      if (is_open[c]) redo_window(of, site);
    }
  }
};

// For the weight's gradient. A thread adds up every few tiles of some channels, as one part.
template <class T, int Count, bool HasFma>
struct AddTilesByTap : DepthwiseTiles<T, Count, HasFma> {
  using Tiles = DepthwiseTiles<T, Count, HasFma>;
  using Channels = typename Tiles::Channels;
  using Tiles::kAtOnce, Tiles::of;

  int64_t count;      // of parts
  RunningSum* parts;  // by channel, tap and part

  int64_t shared_bytes() const {
    return sizeof(Channels) * (this->height() * this->width() + this->inputs());
  }

  template <class Team>
  EXACT_INLINE void operator()(uint64_t part, const Team& team) const {
    const int64_t block = take_digit(part, this->blocks()), pitch = this->pitch();
    const int width = this->width();
    const Axis &down = of.axes[1], &across = of.axes[2];
    Channels* slopes = reinterpret_cast<Channels*>(team.shared());
    Channels* inputs = slopes + this->height() * width;
    for (int64_t index = part; index < this->tiles(); index += count) {
      const auto own = this->tile(block, index);
      LastBits<Count> unused;
      this->widen_inputs(own, inputs, unused);
      for (int y = 0; y < own.rows; ++y) {
        Tiles::widen_row(reinterpret_cast<const T*>(of.out.data) + own.site.out + y * down.out,
                         across.out, of.groups.out, own.channels, 0, own.columns, width,
                         slopes + y * width, unused);
      }
      for (int32_t tap = 0; tap < of.taps(); ++tap) {
        double sums[kAtOnce][Count] = {}, sizes[kAtOnce][Count] = {};
        const Channels* row =
            inputs + tap % down.taps * down.dilation * pitch + tap / down.taps * across.dilation;
        for (int y = 0; y < own.rows; ++y, row += down.stride * pitch) {
          for (int x = 0; x < own.columns; x += kAtOnce) {
            EXACT_UNROLL
            for (int j = 0; j < kAtOnce; ++j) {
              const double *met = row[(x + j) * across.stride], *slope = slopes[y * width + x + j];
              EXACT_EACH_LANE
              for (int c = 0; c < Count; ++c)
                add_product<HasFma>(met[c], slope[c], sums[j][c], sizes[j][c]);
            }
          }
        }
        for (int c = 0; c < own.channels; ++c) {
          RunningSum& total = parts[((block * Count + c) * of.taps() + tap) * count + part];
          if (index == int64_t(part)) total = {};
          EXACT_UNROLL
          for (int j = 0; j < kAtOnce; ++j) total.merge({sums[j][c], sizes[j][c]});
        }
      }
    }
  }
};

// These two say whether the correlation suits the tiles.
template <class Backend>
bool correlate_by_tiles(Backend& backend, const Correlation& of) {
  constexpr int kLanes = lanes<Backend, float>(1);
  if (!DepthwiseTiles<float, kLanes, true>::suits(of)) return false;
  visit_short_float(of.image.dtype, [&](auto stored) {
    const CorrelateTiles<decltype(stored), kLanes, Backend::kVectorBytes != 16> kernel{{of}};
    backend.teams(kernel, kernel.blocks() * kernel.tiles(),
                  {1, kernel.shared_bytes(), kernel.inputs() * (8 + of.taps())});
  });
  return true;
}

template <class Backend>
bool find_weight_by_tiles(const Call& call, Backend& backend, const Correlation& of) {
  constexpr int kLanes = lanes<Backend, float>(1);
  const DepthwiseTiles<float, kLanes, true> tiles{of};
  if (!tiles.suits(of) || tiles.tiles() == 0) return false;
  const int64_t count = std::min(tiles.tiles(), runs_of(256, tiles.blocks()));
  RunningSum* parts = call.allocate<RunningSum>(of.groups.size * of.taps() * count);
  visit_short_float(of.image.dtype, [&](auto stored) {
    const AddTilesByTap<decltype(stored), kLanes, Backend::kVectorBytes != 16> kernel{
        {of}, count, parts};
    backend.teams(kernel, tiles.blocks() * count,
                  {1, kernel.shared_bytes(), tiles.inputs() * of.taps() * tiles.tiles() / count});
  });
  merge_taps(backend, of, parts, count);
  return true;
}

}  // namespace exact::routines
