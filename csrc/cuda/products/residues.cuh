// Products of 16-bit factors on int8 tensor cores, by the Chinese remainder theorem.
//
// Each line is scaled by a power of two until its norm is just below the root of half the moduli's
// product M, and rounded to integers. Their dot products then lie within ±M/2, so the residues
// determine them, and those come from one exact int8 product for each modulus. Nearly all elements
// are integers once scaled. If x and y are scaled lines, and X and Y their integers,
//
//   |x·y - X·Y| = |(x - X)·y + X·(y - Y)| <= sum |x - X| max |y| + max |X| sum |y - Y|,
//
// which is the error bound, and is zero if neither line has lost a bit.
#pragma once

#include "../../gpu/products/stages.h"
#include "../driver.h"

namespace exact::cuda {

// No two have a common factor. Seven leave one bfloat16 result in 10^4 to 10^5 open on normal data.
inline constexpr uint32_t kModuli[] = {256, 255, 253, 251, 247, 241, 239, 233};
inline constexpr int kMostModuli = std::size(kModuli);

struct Modulus {
  float value, inverse;   // that is rounded up
  uint32_t byte_weights;  // 256^i mod value, in byte i

  static Modulus of(uint32_t value) {
    Modulus own{float(value), std::nextafter(1.0f / value, 1.0f), 0};
    for (int i = 0; i < 4; ++i) own.byte_weights |= (1u << 8 * i) % value << 8 * i;
    return own;
  }

  // Of four words plus an offset below 256, in the bytes of one. The weighted sum of bytes is
  // below 2^19, so an inverse that is off by 2^-22 gives the exact quotient. Read as subnormal
  // floats, such integers multiply at twice the rate.
  __device__ __forceinline__ uint32_t residues(uint32_t a, uint32_t b, uint32_t c, uint32_t d,
                                               uint32_t offset = 0) const {
    const auto residue = [&](uint32_t word) EXACT_LAMBDA {
      const float folded = bit_cast<float>(__dp4a(word, byte_weights, offset));
      return bits_of(fmaf(__fmul_rz(folded, inverse), -value, folded));
    };
    return __byte_perm(__byte_perm(residue(a), residue(b), 0x40),
                       __byte_perm(residue(c), residue(d), 0x40), 0x5410);
  }
};

// A factor's residues, in squares of 128 lines by 128 terms, as the tensor cores want them in
// shared memory: the 16-byte chunks of line i are permuted by i % 8.
struct Planes {
  static constexpr int kSide = 128, kSquareBytes = kSide * kSide;
  static constexpr int kPaddedLines = 2 * kSide;

  uint8_t* data;
  uint32_t squares_down, squares_along;

  EXACT_INLINE int64_t plane_bytes() const {
    return int64_t(squares_down) * squares_along * kSquareBytes;
  }
  EXACT_INLINE uint8_t* first_square(int modulus, uint32_t down) const {
    return data + modulus * plane_bytes() + int64_t(down) * squares_along * kSquareBytes;
  }
  static EXACT_INLINE uint32_t offset(uint32_t line, uint32_t chunk) {
    return line * kSide + (chunk ^ line % 8) * 16;
  }
  // Where b's column goes, so that a lane's results are 16 neighbours.
  static EXACT_INLINE uint32_t line_of_column(uint32_t column) {
    return column / 64 * 64 + column % 16 / 2 * 8 + column % 64 / 16 * 2 + column % 2;
  }
};

struct ResidueJob {
  static constexpr int kTileSide = gpu::kTileSide;

  Planes factors[2];
  uint8_t* results;  // by tile, modulus, row and column
  int count;
  Modulus moduli[kMostModuli];

  EXACT_INLINE uint8_t* result(int modulus, uint32_t row, uint32_t column) const {
    const int64_t tile = column / kTileSide * (2 * factors[0].squares_down) + row / kTileSide;
    return results + ((tile * count + modulus) * kTileSide + row % kTileSide) * kTileSide +
           column % kTileSide;
  }

  // Stores a warp's 16 rows by 64 columns. `sums` has four for each 8 columns, as MMAs leave them.
  __device__ __forceinline__ void store(int modulus, uint32_t row, uint32_t column,
                                        const uint32_t* sums) const {
    const uint32_t lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t* own = sums + 8 * i + 2 * half;
        words[i] = moduli[modulus].residues(own[0], own[1], own[4], own[5]);
      }
      *reinterpret_cast<uint4*>(
          result(modulus, row + lane / 4 + 8 * half, column + lane % 4 * 16)) = {
          words[0], words[1], words[2], words[3]};
    }
  }
};

// Both fill in `results`. The sums wrap at 2^32, which kMostInt8Terms of 255² do not reach.
void multiply_residues(const ResidueJob& job, DeviceStream stream);
void multiply_residues_on_hopper(const ResidueJob& job, DeviceStream stream);

}  // namespace exact::cuda
