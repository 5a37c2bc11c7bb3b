// Convolutions without a copy of the input for each tap. Images are (batch, group, channel, and
// three places), and the options are three strides and three dilations.
#pragma once

#include "any_float.h"
#include "strided_product.h"

namespace exact::routines {

// The axes of out[b, g, m, place] = sum of image[b, g, c, place * stride + tap * dilation] *
// weight[g, m, c, tap]. Either of the last two may be the result.
template <class Backend>
void correlate_into(const Call& call, Backend& backend, const View& weight, const View& out,
                    const View* bias) {
  const View& image = call.tensors[0];
  const bool finds_weight = bias == nullptr;
  require(call.dtype == DType::float32 && (finds_weight ? weight : out).dtype != DType::float64,
          "float64 is not covered");
  std::vector<Loop> results, terms;
  const auto add = [&](int64_t size, int64_t of_image, int in_weight, int in_out, int in_bias) {
    const int64_t of_weight = in_weight < 0 ? 0 : weight.strides[in_weight];
    const int64_t of_out = in_out < 0 ? 0 : out.strides[in_out];
    const int64_t of_bias = bias && in_bias >= 0 ? bias->strides[in_bias] : 0;
    if (finds_weight) {
      (in_weight < 0 ? terms : results).push_back({size, of_image, of_out, 0, of_weight});
    } else {
      (in_out < 0 ? terms : results).push_back({size, of_image, of_weight, of_bias, of_out});
    }
  };
  add(call['b'], image.strides[0], -1, 0, -1);
  add(call['g'], image.strides[1], 0, 1, 0);
  add(call['m'], 0, 1, 2, 1);
  add(call['c'], image.strides[2], 2, -1, -1);
  for (int d = 3; d < 6; ++d) {
    const int64_t stride = call.options[d - 3], dilation = call.options[d];
    require(stride > 0 && dilation > 0 &&
                (out.sizes[d] - 1.0) * stride + (weight.sizes[d] - 1.0) * dilation < image.sizes[d],
            "the windows do not fit the image");
    add(out.sizes[d], image.strides[d] * stride, -1, d, -1);
    add(weight.sizes[d], image.strides[d] * dilation, d, -1, -1);
  }
  StridedProduct<Backend>(call, backend, call.data<float>(0), call.data<float>(1))
      .run(results, terms, bias ? call.data<float>(2) : nullptr, finds_weight ? weight : out);
}

template <class Backend>
void correlate(const Call& call, Backend& backend) {
  correlate_into(call, backend, call.tensors[1], call.tensors[3], &call.tensors[2]);
}

template <class Backend>
void correlation_weight(const Call& call, Backend& backend) {
  correlate_into(call, backend, call.tensors[2], call.tensors[1], nullptr);
}

// A transposed convolution is computed as a correlation, with zeros where it has no term. They
// turn an infinite factor into a NaN, so each NaN is computed again from the real terms.
struct Transposed {
  static constexpr int kRun = kOnGpu ? 8 : 1024;

  struct Operand : AnyFloats {
    int64_t sizes[6], strides[6];
  } image, weight, bias, out;
  int64_t strides[3], dilations[3], paddings[3], count;

  struct Terms {
    const Transposed& of;
    int64_t at[6];

    // Where the input of a tap lies along axis d, or a negative number.
    EXACT_INLINE int64_t source(int d, int64_t tap) const {
      const int64_t place = at[d] + of.paddings[d - 3] - tap * of.dilations[d - 3];
      const int64_t own = place / of.strides[d - 3];
      return own * of.strides[d - 3] == place && own < of.image.sizes[d] ? own : -1;
    }

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      const Operand &x = of.image, &w = of.weight;
      sum.add(of.bias[at[1] * of.bias.strides[0] + at[2] * of.bias.strides[1]], 1.0);
      for (int64_t tap = 0; tap < w.sizes[3] * w.sizes[4] * w.sizes[5]; ++tap) {
        int64_t in_x = at[0] * x.strides[0] + at[1] * x.strides[1], rest = tap;
        int64_t in_w = at[1] * w.strides[0] + at[2] * w.strides[2];
        bool is_present = true;
        for (int d = 5; d >= 3; rest /= w.sizes[d--]) {
          const int64_t own = rest % w.sizes[d], place = source(d, own);
          in_x += place * x.strides[d], in_w += own * w.strides[d], is_present &= place >= 0;
        }
        for (int64_t c = 0; is_present && c < x.sizes[2]; ++c) {
          sum.add(x[in_x + c * x.strides[2]], w[in_w + c * w.strides[1]]);
          if (sum.is_nan()) return;
        }
      }
    }
  };
};

template <bool IsWide>
struct MendTransposed : Transposed {
  static constexpr int kLeastBlocks = 4;

  static EXACT_RARE void mend(Transposed of, int64_t offset) {
    Terms terms{of, {}};
    for (int d = 0; d < 6; ++d)
      terms.at[d] = of.out.sizes[d] > 1 ? offset / of.out.strides[d] % of.out.sizes[d] : 0;
    char* to = of.out.data + offset * size_of(of.out.dtype);
    if constexpr (IsWide) {
      store_dot(terms, of.out.dtype, to);
    } else {
      store_short_dot(terms, of.out.dtype, to);
    }
  }

  EXACT_INLINE void operator()(int64_t run) const {
    const int64_t first = run * kRun, end = lesser(count, first + kRun);
    int has_nan = 0;
    out.visit([&](auto* values) EXACT_LAMBDA {
      for (int64_t i = first; i < end; ++i) has_nan |= widen(values[i]) != widen(values[i]);
    });
    for (int64_t i = first; has_nan && i < end; ++i) {
      if (out[i] != out[i]) mend(*this, i);
    }
  }
};

// Three paddings follow the other options. The result is dense, in any order of its axes.
template <class Backend>
void mend_transposed(const Call& call, Backend& backend) {
  Transposed kernel{};
  Transposed::Operand* operands[] = {&kernel.image, &kernel.weight, &kernel.bias, &kernel.out};
  for (int k = 0; k < 4; ++k) {
    const View& view = call.tensors[k];
    require(view.dtype == call.tensors[0].dtype, "the dtypes differ");
    operands[k]->data = view.data, operands[k]->dtype = view.dtype;
    std::copy_n(view.sizes, view.rank, operands[k]->sizes);
    std::copy_n(view.strides, view.rank, operands[k]->strides);
  }
  kernel.count = 1;
  for (int d = 0; d < 6; ++d) {
    kernel.count *= kernel.out.sizes[d];
    require(kernel.out.strides[d] > 0 || kernel.out.sizes[d] == 1, "the result must be dense");
  }
  require(call.tensors[3].extent() == kernel.count, "the result must be dense");
  for (int d = 0; d < 3; ++d) {
    kernel.strides[d] = call.options[d], kernel.dilations[d] = call.options[3 + d];
    kernel.paddings[d] = call.options[6 + d];
    require(kernel.strides[d] > 0, "a stride must be positive");
  }
  const int64_t runs = runs_of(kernel.count, kernel.kRun);
  kernel.out.dtype == DType::float64
      ? each(backend, MendTransposed<true>{kernel}, runs, kernel.kRun)
      : each(backend, MendTransposed<false>{kernel}, runs, kernel.kRun);
}

}  // namespace exact::routines
