// Correlations as matrix products. A correctly rounded one gathers its windows from the image. The
// fast and the float64 products read only matrices, so their windows are copied, in bounded pieces.
#pragma once

#include "../exact_dot.h"
#include "windows.h"

namespace exact::routines {

// A float64 product cannot hide a term. Its zeros turn an infinite weight into NaN, so each NaN is
// computed again.
struct RedoNans {
  static constexpr int kLeastBlocks = 2;

  Correlation of;
  Nest<6> sites;

  EXACT_INLINE void operator()(int64_t index) const {
    Site site;
    sites.move(site, index);
    double* result = reinterpret_cast<double*>(of.out.data) + site.out;
    if (*result != *result) store_dot(WindowTerms{of, site}, DType::float64, result);
  }
};

template <class Backend>
class WindowProducts {
 public:
  WindowProducts(const Call& call, Backend& backend, bool is_fast)
      : call_(call), backend_(backend), is_fast_(is_fast) {}

  void correlate(const Correlation& of) const {
    const bool gathers = may_gather(of);
    if (!gathers && is_too_large(of) && of.places() > 1) return correlate_halves(of);
    const Temporaries temporaries(call_);
    // In a fast product, each tap starts a segment.
    const int unit = gathers ? 4 : is_fast_ && of.taps() > 1 ? fast::kSegment : 1;
    const int64_t width = runs_of(of.inputs.size, unit) * unit;
    Windows image = Windows::of_image(of);
    const bool mends = image.hides && of.image.dtype == DType::float64;
    image.hides &= !is_fast_ && !mends;
    FastPlan plan;
    const Matrices a = gathers ? gathered(image, width, true, plan.gather) : read(image, width);
    plan.first.hiding.in_a = image.hides;
    write(Windows::of_results(of), of.outputs.size, [&](Matrices out) {
      const Matrices bias{{of.bias.data, of.bias.dtype, of.bias.element_bytes(), 0, 1},
                          of.outputs.size};
      multiply(plan, a, read(Windows::of_weight(of), width), bias, out,
               {of.places(), of.outputs.size, of.taps() * width, of.groups.size});
    });
    if (!mends) return;
    const RedoNans kernel{of, sites_of_results(of)};
    each(backend_, kernel, kernel.sites.count(), 16);
  }

  // Whether each input lies in one window.
  static bool tiles_image(const Correlation& of) {
    return std::all_of(of.axes, of.axes + 3, [](const Axis& axis) {
      return axis.taps == axis.stride && axis.dilation == 1 &&
             axis.input(axis.size, 0) >= axis.extent;
    });
  }

  // The transpose of such a correlation. Its bias goes with the image.
  void spread(const Correlation& of) const {
    const int64_t width = of.inputs.size;
    Windows biases = Windows::of_weight(of);
    biases.values = of.bias, biases.samples = {}, biases.groups.image = width,
    biases.channels.image = 1;
    for (Axis& axis : biases.axes) axis.image = 0;
    Matrices bias = of.bias.data ? read(biases, width) : Matrices{};
    bias.matrix.line_stride = 0;
    write(Windows::of_image(of), width, [&](Matrices out) {
      multiply({}, read(Windows::of_results(of), of.outputs.size),
               read(Windows::of_weight(of), width).transposed(), bias, out,
               {of.places(), of.taps() * width, of.outputs.size, of.groups.size});
    });
  }

  // `out` holds the gradient of the result.
  void find_weight(const Correlation& of) const {
    const Temporaries temporaries(call_);
    find_weight(of, read(Windows::of_results(of), of.outputs.size).transposed());
  }

 private:
  static constexpr int64_t kMostWindowBytes = kOnGpu ? 256 << 20 : 16 << 20;

  struct Matrices {
    Matrix matrix;
    int64_t group_stride = 0;

    Matrices transposed() const {
      Matrices own = *this;
      std::swap(own.matrix.line_stride, own.matrix.step_stride);
      return own;
    }
  };

  struct Sizes {
    int64_t rows, columns, terms, groups;
  };

  static bool has_overlaps(const Correlation& of) {
    return of.taps() > int64_t(of.axes[0].stride) * of.axes[1].stride * of.axes[2].stride;
  }

  bool may_gather(const Correlation& of) const {
    return !is_fast_ && of.image.dtype != DType::float64 && has_overlaps(of) && of.places() > 0;
  }

  static bool is_too_large(const Correlation& of) {
    const int64_t of_row = of.groups.size * of.taps() * of.inputs.size * of.image.element_bytes();
    return has_overlaps(of) && of.places() * of_row > kMostWindowBytes;
  }

  void correlate_halves(const Correlation& of) const {
    Correlation first = of, second = of;
    if (of.samples.size > 1) {
      const int64_t half = first.samples.size /= 2;
      second.samples.size -= half, second.image = of.image.from(half * of.samples.image);
      second.out = of.out.from(half * of.samples.out);
    } else {
      const int d = of.axes[0].size > 1 ? 0 : of.axes[1].size > 1 ? 1 : 2;
      const int32_t half = first.axes[d].size /= 2;
      second.axes[d].size -= half, second.axes[d].padding -= half * of.axes[d].stride;
      second.out = of.out.from(half * of.axes[d].out);
    }
    correlate(first), correlate(second);
  }

  void find_weight(const Correlation& of, Matrices slopes) const {
    const bool gathers = may_gather(of);
    if (!gathers && is_too_large(of)) {
      const int d = of.axes[0].taps > 1 ? 0 : of.axes[1].taps > 1 ? 1 : 2;
      Correlation first = of, second = of;
      const int32_t half = first.axes[d].taps /= 2;
      second.axes[d].taps -= half, second.axes[d].padding -= half * of.axes[d].dilation;
      second.weight = of.weight.from(half * of.axes[d].weight);
      return find_weight(first, slopes), find_weight(second, slopes);
    }
    const Temporaries temporaries(call_);
    const int64_t width = gathers ? runs_of(of.inputs.size, 4) * 4 : of.inputs.size;
    const Windows image = Windows::of_image(of);
    FastPlan plan;
    const Matrices a =
        gathers ? gathered(image, width, false, plan.gather) : read(image, width).transposed();
    write(Windows::of_weight(of), width, [&](Matrices out) {
      multiply(plan, a, slopes, {}, out.transposed(),
               {of.taps() * width, of.outputs.size, of.places(), of.groups.size});
    });
  }

  void multiply(FastPlan plan, Matrices a, Matrices b, Matrices bias, Matrices out,
                Sizes sizes) const {
    plan.first = {a.matrix,   b.matrix,      bias.matrix, out.matrix,
                  sizes.rows, sizes.columns, sizes.terms, plan.first.hiding};
    plan.batch = {{sizes.groups, a.group_stride, b.group_stride,
                   bias.matrix.data ? bias.group_stride : 0, out.group_stride}};
    if (!bias.matrix.data) plan.first.bias = {};
    call_.multiply(std::move(plan), is_fast_);
  }

  static Matrices matrices(AnyFloats values, int64_t row_stride, int64_t group_stride) {
    return {{values.data, values.dtype, values.element_bytes(), row_stride, 1}, group_stride};
  }

  Matrices allocated(const Windows& windows, int64_t width) const {
    const int64_t row = windows.taps() * width, group = windows.rows() * row;
    const int64_t bytes = windows.groups.size * group * windows.values.element_bytes();
    return matrices({call_.allocate<char>(bytes), windows.values.dtype}, row, group);
  }

  void copy(const Windows& windows, Matrices dense, int64_t width, bool is_back) const {
    const auto run = [&](auto bits) {
      using Kernel = CopyWindows<decltype(bits)>;
      const Kernel kernel{windows, reinterpret_cast<decltype(bits)*>(dense.matrix.data), width,
                          is_back};
      const int64_t runs = windows.groups.size * windows.rows() * windows.taps();
      each(backend_, kernel, runs * kernel.members_of_tap(), 32 + width);
    };
    const int64_t bytes = dense.matrix.element_bytes;
    bytes == 2 ? run(uint16_t{}) : bytes == 4 ? run(uint32_t{}) : run(uint64_t{});
  }

  Matrices read(const Windows& windows, int64_t width) const {
    if (const std::optional<int64_t> stride = windows.row_stride(width))
      return matrices(windows.origin(), *stride, windows.groups.image);
    const Matrices dense = allocated(windows, width);
    return copy(windows, dense, width, false), dense;
  }

  // Calls fill(matrices).
  template <class Fill>
  void write(const Windows& windows, int64_t width, Fill fill) const {
    if (windows.row_stride(width)) return fill(read(windows, width));
    const Matrices dense = allocated(windows, width);
    fill(dense), copy(windows, dense, width, true);
  }

  // The image is first copied if it lacks its padding, or aligned quads of channels.
  Matrices gathered(Windows windows, int64_t width, bool rows_are_lines, Gather& gather) const {
    int64_t strides = windows.samples.image | windows.groups.image * (windows.groups.size > 1);
    for (const Axis& axis : windows.axes) strides |= axis.extent > 1 ? axis.image : 0;
    const bool is_aligned =
        uintptr_t(windows.values.data) % (4 * windows.values.element_bytes()) == 0;
    if (windows.is_padded() || windows.channels.image != 1 || width != windows.channels.size ||
        strides % 4 != 0 || !is_aligned) {
      Windows whole = windows;
      int64_t stride = width;
      for (int d = 2; d >= 0; --d) {
        Axis &axis = windows.axes[d], &all = whole.axes[d];
        axis.padding = 0, axis.extent = axis.input(axis.size - 1, axis.taps - 1) + 1;
        all.size = axis.extent, all.taps = all.stride = 1;
        axis.image = std::exchange(stride, stride * axis.extent);
      }
      const Matrices dense = allocated(whole, width);
      copy(whole, dense, width, false);
      windows.values.data = dense.matrix.data, windows.channels = {width, 1};
      windows.samples.image = stride, windows.groups.image = dense.group_stride;
    }
    TabulateWindows kernel{windows, {}, {windows.rows(), windows.taps() * width}};
    int64_t last = (windows.samples.size - 1) * windows.samples.image + width;
    for (const Axis& axis : windows.axes) last += (axis.extent - 1) * axis.image;
    require(
        last < int64_t(1) << 33 && std::max(kernel.padded(0), kernel.padded(1)) <= INT32_MAX,
        "a padded batch must have fewer than 2^33 elements, and a result fewer than 2^31 places");
    const int64_t entries = kernel.padded(0) + kernel.padded(1);
    kernel.tables[0] = call_.allocate<int32_t>(entries);
    kernel.tables[1] = kernel.tables[0] + kernel.padded(0);
    each(backend_, kernel, entries, 32);
    gather = {kernel.tables[!rows_are_lines], kernel.tables[rows_are_lines], rows_are_lines};
    Matrices image = matrices(windows.origin(), 0, windows.groups.image);
    image.matrix.step_stride = 0;
    return image;
  }

  const Call& call_;
  Backend& backend_;
  bool is_fast_;
};

}  // namespace exact::routines
