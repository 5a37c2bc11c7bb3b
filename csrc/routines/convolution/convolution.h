// Convolutions in up to three dimensions, and their two gradients. The options are three strides,
// three dilations, three paddings, the number of groups, and whether the products are fast ones.
#pragma once

#include "as_products.h"
#include "depthwise_tiles.h"
#include "direct_weight.h"

namespace exact::routines {

inline Correlation correlation_of(const Call& call, const View& image, const View& weight,
                                  const View& out, const View* bias) {
  require(image.rank > 2 && image.rank <= 5 && weight.rank == image.rank &&
              out.rank == image.rank && out.sizes[0] == image.sizes[0] &&
              out.sizes[1] == weight.sizes[0],
          "the shapes do not fit");
  const int64_t groups = call.options[9], inputs = weight.sizes[1];
  require(groups > 0 && weight.sizes[0] % groups == 0 && image.sizes[1] == groups * inputs,
          "the channels do not fit the groups");
  require(weight.dtype == image.dtype && out.dtype == image.dtype &&
              (!bias || !bias->data || bias->dtype == image.dtype),
          "the dtypes differ");
  require(!bias || !bias->data || bias->sizes[0] == call.tensors[3].sizes[1],
          "the bias does not fit");
  require(!call.options[10] || image.dtype == DType::bfloat16, "the operands must be bfloat16");
  const int64_t outputs = weight.sizes[0] / groups;
  Correlation of{
      image,
      weight,
      bias && bias->data ? AnyFloats(*bias) : AnyFloats(),
      out,
      {image.sizes[0], image.strides[0], 0, out.strides[0]},
      {groups, inputs * image.strides[1], outputs * weight.strides[0], outputs * out.strides[1]},
      {outputs, 0, weight.strides[0], out.strides[1]},
      {inputs, image.strides[1], weight.strides[1], 0},
      {}};
  constexpr double kMost = 1 << 30;
  require(std::max({image.sizes[0], image.sizes[1], out.sizes[1]}) < kMost,
          "there must be fewer than 2^30 samples and channels");
  for (int d = 5 - image.rank; d < 3; ++d) {
    const int dim = image.rank - 3 + d;
    const int64_t size = out.sizes[dim], extent = image.sizes[dim], taps = weight.sizes[dim];
    const int64_t padding = call.options[6 + d], stride = call.options[d];
    const int64_t dilation = taps > 1 ? call.options[3 + d] : lesser(call.options[3 + d], 1);
    require(stride > 0 && dilation > 0 && padding >= 0,
            "stride, padding or dilation is out of range");
    // A strip may overhang.
    require(std::max<double>(extent, size * double(stride)) + taps * double(dilation) + padding +
                    16.0 * stride * dilation <
                kMost,
            "a padded side must have fewer than 2^30 places");
    of.axes[d] = {int32_t(size),      int32_t(extent),     int32_t(taps),
                  int32_t(stride),    int32_t(dilation),   int32_t(padding),
                  image.strides[dim], weight.strides[dim], out.strides[dim]};
  }
  return of;
}

// Whether a product would spend most of its tiles on nothing.
inline bool is_thin(const Call& call, const Correlation& of) {
  if (call.options[10] || of.image.dtype == DType::float64) return false;
  return of.outputs.size <= 2 || std::max(of.outputs.size, of.inputs.size) <= 8;
}

// For results that no tap reaches, as between the places of a stride. The lanes are along memory.
struct StoreBias {
  static constexpr int kLanes = 8;

  AnyFloats bias, out;
  Nest<6> sites;

  EXACT_INLINE void operator()(int64_t index) const {
    Site site;
    const int count = lesser(kLanes, sites.move<kLanes>(site, index));
    float values[1][kLanes] = {};
    if (bias.data) bias.load({site.channel, count, 1, 0, sites.steps[0].channel}, values);
    for (float& value : values[0]) value += 0.0f;
    out.store({site.out, count, 1, 0, sites.steps[0].out}, values);
  }
};

template <class Backend>
void correlate(const Call& call, Backend& backend, const Correlation& of) {
  if (of.taps() * of.inputs.size == 0 && of.image.dtype != DType::float64) {
    const Nest<6> sites = sites_of_results(of);
    return each(backend, StoreBias{of.bias, of.out, sites}, sites.count(StoreBias::kLanes), 32);
  }
  if (!is_thin(call, of)) return WindowProducts(call, backend, call.options[10]).correlate(of);
  if constexpr (Backend::kVectorBytes > 0) {
    if (correlate_by_tiles(backend, of)) return;
  }
  correlate_directly(backend, of);
}

template <class Backend>
void convolve(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  correlate(call, backend, correlation_of(call, all[0], all[1], all[3], &all[2]));
}

template <class Backend>
void convolve_transposed(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  const Correlation of = correlation_of(call, all[3], all[1], all[0], &all[2]);
  const WindowProducts products(call, backend, call.options[10]);
  if (of.outputs.size > 8 && of.taps() * of.inputs.size > 2 && products.tiles_image(of))
    return products.spread(of);
  of.each_transposed([&](const Correlation& phase) { correlate(call, backend, phase); });
}

template <class Backend>
void convolution_weight(const Call& call, Backend& backend) {
  const std::vector<View>& all = call.tensors;
  const Correlation of = correlation_of(call, all[0], all[2], all[1], nullptr);
  if (!is_thin(call, of)) return WindowProducts(call, backend, call.options[10]).find_weight(of);
  if constexpr (Backend::kVectorBytes > 0) {
    if (find_weight_by_tiles(call, backend, of)) return;
  }
  find_weight_directly(call, backend, of);
}

}  // namespace exact::routines
