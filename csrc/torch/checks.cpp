#include "checks.h"

#include <algorithm>

#include "../layout/overlap.h"

namespace exact {

Shape shape_of(const View& view) {
  Shape shape;
  std::copy_n(view.sizes, shape.rank = view.rank, shape.sizes);
  return shape;
}

bool has_shape(const View& view, const Shape& shape) {
  return std::equal(view.sizes, view.sizes + view.rank, shape.sizes, shape.sizes + shape.rank);
}

void require_device(const Tensor& tensor, Device device) {
  if (tensor.device() != device) {
    refuse("expected all tensors on one device, but found " + tensor.device().name() + " and " +
           device.name());
  }
}

void require_writable(const View& out, const Shape& shape) {
  if (!has_shape(out, shape)) {
    refuse("out has shape " + describe(out.rank, out.sizes) + ", but the result has shape " +
           describe(shape.rank, shape.sizes));
  }
  require(out.extent() == 0 || !overlaps_itself(out),
          "out overlaps itself in memory; is it an expanded tensor?");
}

}  // namespace exact
