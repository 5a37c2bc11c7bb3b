// A strided tensor, as much of it as the kernels need. Nothing here knows torch.
#pragma once

#include <cstdint>

#include "../math/dtype.h"

namespace exact {

inline constexpr int kMaxRank = 64;  // torch's own limit
inline constexpr int kMaxInputs = 4;

struct Shape {
  int rank = 0;
  int64_t sizes[kMaxRank];

  int64_t count() const {
    int64_t product = 1;
    for (int d = 0; d < rank; ++d) product *= sizes[d];
    return product;
  }
};

// Borrows its sizes and strides. Strides count elements, and are never negative.
struct View {
  char* data;
  DType dtype;
  int rank;
  const int64_t* sizes;
  const int64_t* strides;
  bool on_host;  // a GPU kernel takes a CPU operand, which is then 0-dim, by value

  // The step along dimension `d` of a shape of rank `outer_rank` that this view is broadcast to.
  int64_t stride_in(int outer_rank, int d) const {
    const int own = d - (outer_rank - rank);
    return own < 0 || sizes[own] == 1 ? 0 : strides[own];
  }

  // The offset of the last element, plus one.
  int64_t extent() const {
    int64_t last = 0;
    for (int d = 0; d < rank; ++d) {
      if (sizes[d] == 0) return 0;
      last += (sizes[d] - 1) * strides[d];
    }
    return last + 1;
  }
};

struct Inputs {
  int count = 0;
  View views[kMaxInputs];

  const View* begin() const { return views; }
  const View* end() const { return views + count; }
};

}  // namespace exact
