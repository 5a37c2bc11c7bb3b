// The kernel of resample.h for the CPU, where a thread has a piece of a row of results. It takes
// the first filter's sums only once, and along whole runs of memory. With too few columns for a
// vector, it has several rows, and lays them side by side.
#pragma once

#include "resample_pixels.h"

namespace exact::routines {

template <int Most, bool IsBackward>
struct ResampleRows {
  static constexpr int64_t kElements = 4096;  // of a piece, or of the sums that it reads

  Pixels<kResampledLanes> pixels;
  Filter filters[2];
  AnyFloats from, to;
  int64_t columns = 1, places = 1, rows = 1;  // of a piece

  TeamSize cut() {
    const int64_t shrinking = runs_of(pixels.from[2] + 1, std::max<int64_t>(pixels.to[2], 1));
    columns = std::clamp<int64_t>(pixels.columns, 1,
                                  std::max<int64_t>(kElements / shrinking / Most, 1) * Most);
    if (columns < 4 && shrinking <= 64) rows = std::clamp<int64_t>(all_rows(), 1, Most);
    places = std::max<int64_t>(kElements / shrinking / columns / rows, 1);
    int64_t longest = 0;
    for (int64_t x = 0; x < pixels.to[2]; x += places)
      longest = std::max<int64_t>(longest, read(x).count);
    const int64_t elements = (lesser(places, pixels.to[2]) + longest) * columns * rows;
    return {1, 8 * (elements + (rows > 1) * longest * columns), 4 * elements};
  }

  EXACT_INLINE int64_t all_rows() const { return pixels.to[1] * pixels.slabs; }
  int64_t pieces() const {
    return runs_of(pixels.columns, columns) * runs_of(pixels.to[2], places) *
           runs_of(all_rows(), rows);
  }

  // By the piece that starts at x.
  EXACT_INLINE Range read(int64_t x) const {
    return filters[1].reach<IsBackward>(x, lesser(x + places, pixels.to[2]) - 1);
  }

  template <class Team>
  EXACT_INLINE void operator()(uint64_t item, const Team& team) const {
    const int64_t all = pixels.columns, column = take_digit(item, runs_of(all, columns)) * columns;
    const int64_t x = take_digit(item, runs_of(pixels.to[2], places)) * places, row = item * rows;
    const int64_t width = lesser(columns, all - column), count = lesser(places, pixels.to[2] - x);
    const int64_t height = lesser(rows, all_rows() - row), pitch = height * width;
    const Range range = read(x);
    double *results = reinterpret_cast<double*>(team.shared()), *sums = results + count * pitch;
    double* line = rows > 1 ? sums + range.count * pitch : sums;
    // Calls visit(place, length) for each run of memory.
    const auto each_run = [&](int64_t count, auto visit) EXACT_LAMBDA {
      const bool is_one = width == all;
      for (int64_t i = 0; i < (is_one ? 1 : count); ++i) visit(i, is_one ? count * width : width);
    };
    for (int64_t r = 0; r < height; ++r) {
      uint64_t slab = row + r;
      const int64_t y = take_digit(slab, pixels.to[1]);
      from.visit([&](const auto* values) EXACT_LAMBDA {
        values += (slab * pixels.from[1] * pixels.from[2] + range.first) * all + column;
        each_run(range.count, [&](int64_t i, int64_t length) EXACT_LAMBDA {
          apply(filters[0], y, values + i * all, pixels.from[2] * all, length, line + i * width);
        });
      });
      for (int64_t c = 0; rows > 1 && c < width; ++c) {
        for (int64_t i = 0; i < range.count; ++i)
          sums[i * pitch + r * width + c] = line[i * width + c];
      }
    }
    for (int64_t i = 0; i < count; ++i)
      apply(filters[1], x + i, sums - range.first * pitch, pitch, pitch, results + i * pitch);
    to.visit([&](auto* values) EXACT_LAMBDA {
      const auto store = [&](int64_t at, int64_t step, const double* own, int64_t own_step,
                             int64_t length) EXACT_LAMBDA {
        using T = std::remove_pointer_t<decltype(values)>;
        T* first = values + (row * pixels.to[2] + x) * all + column + at;
        for (int64_t i = 0; i < length; ++i)
          store_narrowed(first[i * step], Compute<T>(own[i * own_step]));
      };
      if (rows == 1) {
        return each_run(count, [&](int64_t i, int64_t length) EXACT_LAMBDA {
          store(i * all, 1, results + i * width, 1, length);
        });
      }
      for (int64_t lane = 0; lane < pitch; ++lane) {
        const int64_t at = lane / width * pixels.to[2] * all + lane % width;
        all == 1 ? store(at, 1, results + lane, pitch, count)
                 : store(at, all, results + lane, pitch, count);
      }
    });
  }

  template <class T>
  static EXACT_INLINE void apply(const Filter& filter, int32_t i, const T* values, int64_t stride,
                                 int64_t length, double* results) {
    for (int64_t begin = 0; begin < length; begin += Most) {
      in_lanes<Most>(begin, length, [&](auto lanes, int64_t first) EXACT_LAMBDA {
        apply(lanes, filter, i, values + first, stride, results + first);
      });
    }
  }

  template <int Count, class T>
  static EXACT_INLINE void apply(Lanes<Count>, const Filter& filter, int32_t i, const T* values,
                                 int64_t stride, double* results) {
    double own[Count];
    uint32_t open = 0;
    Resample<Count, IsBackward>::apply(filter, i, own, open,
                                       [&](int32_t place, double (&read)[Count]) EXACT_LAMBDA {
                                         EXACT_EACH_LANE
                                         for (int c = 0; c < Count; ++c)
                                           read[c] = widened(values[place * stride + c]);
                                       });
    EXACT_EACH_LANE
    for (int c = 0; c < Count; ++c) results[c] = own[c];
    for (int c = 0; open != 0; open >>= 1, ++c) {
      if (open & 1) results[c] = redo(filter, i, values + c, stride);
    }
  }

  template <class T>
  static EXACT_RARE double redo(const Filter& filter, int32_t i, const T* values, int64_t stride) {
    return Resample<1, true>::exact_share(
        filter, i, [&](int32_t place) -> double { return widen(values[place * stride]); });
  }
};

}  // namespace exact::routines
