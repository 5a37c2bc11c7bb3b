#include "result.h"

#include <algorithm>

namespace exact {
namespace {

// Positive if dimension `first` belongs outside `second`, negative if inside, 0 if no input says.
int compare_dimensions(const Shape& shape, const Inputs& inputs, int first, int second) {
  for (const View& input : inputs) {
    // Unlike stride_in, this keeps the stride of a dimension that is 1 in the result too: it is how
    // channels_last shows in a tensor with one channel.
    const auto stride = [&](int d) -> int64_t {
      const int own = d - (shape.rank - input.rank);
      return own < 0 || input.sizes[own] != shape.sizes[d] ? 0 : input.strides[own];
    };
    const int64_t a = stride(first), b = stride(second);
    if (a == 0 || b == 0) continue;
    if (a != b) return a > b ? 1 : -1;
    if (shape.sizes[first] > shape.sizes[second]) return 1;
  }
  return 0;
}

}  // namespace

std::optional<Shape> broadcast_shape(const Inputs& inputs) {
  Shape shape;
  for (const View& input : inputs) shape.rank = std::max(shape.rank, input.rank);
  std::fill_n(shape.sizes, shape.rank, 1);
  for (const View& input : inputs) {
    int64_t* sizes = shape.sizes + (shape.rank - input.rank);
    for (int d = 0; d < input.rank; ++d) {
      if (sizes[d] == 1) sizes[d] = input.sizes[d];
      if (input.sizes[d] != 1 && input.sizes[d] != sizes[d]) return std::nullopt;
    }
  }
  return shape;
}

void choose_strides(const Shape& shape, const Inputs& inputs, int64_t* strides) {
  int order[kMaxRank];  // innermost first
  for (int i = 0; i < shape.rank; ++i) order[i] = shape.rank - 1 - i;
  // The comparison is not a strict weak order, so this is torch's insertion sort and not std::sort.
  for (int i = 1; i < shape.rank; ++i) {
    int moving = i;
    for (int j = i - 1; j >= 0; --j) {
      const int comparison = compare_dimensions(shape, inputs, order[j], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) {
        std::swap(order[j], order[moving]);
        moving = j;
      }
    }
  }
  uint64_t stride = 1;  // wraps for a shape that the allocator then refuses
  for (int i = 0; i < shape.rank; ++i) {
    strides[order[i]] = int64_t(stride);
    stride *= std::max<int64_t>(shape.sizes[order[i]], 1);
  }
}

}  // namespace exact
