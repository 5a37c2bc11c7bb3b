// How Hopper's copy engine finds tiles in a batch of matrices.
#pragma once

#include <cstdint>

namespace exact::cuda {

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

// For 16-bit terms that are adjacent in memory. A tile is 64 terms of 128 lines, arrives swizzled,
// and has zeros beyond the matrix. The address and the strides are multiples of 16 bytes.
TensorMap map_tiles(const void* data, uint64_t terms, uint64_t lines, uint64_t matrices,
                    uint64_t line_bytes, uint64_t matrix_bytes);

}  // namespace exact::cuda
