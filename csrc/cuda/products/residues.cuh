// Products on int8 tensor cores, by the Chinese remainder theorem.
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

#include "../../gpu/products/job.h"
#include "../driver.h"

namespace exact::cuda {

// No two have a common factor. On normal data, seven leave one bfloat16 result in 10^4 to 10^5
// open, and eleven about as many in float32.
inline constexpr uint32_t kModuli[] = {256, 255, 253, 251, 247, 241, 239,
                                       233, 229, 227, 223, 217, 211};
inline constexpr int kMostModuli = std::size(kModuli);
// Up to this many, an element is an int32 and a result an int64.
inline constexpr int kMostNarrowModuli = 8;

inline uint32_t inverse_of(uint32_t residue, uint32_t modulus) {
  uint32_t inverse = 1;
  while (residue * inverse % modulus != 1) ++inverse;
  return inverse;
}

// The numbers of moduli that a call may take.
struct ModuliChoices {
  static constexpr int kMost = 4;

  int32_t least, count;
  float tolerated;  // the share of open results at which one more modulus pays
  double largest_norms[kMost];

  ModuliChoices(int least, int count, float tolerated)
      : least(least), count(count), tolerated(tolerated) {
    double product = 1;
    for (int m = 0; m < least + count - 1; ++m) {
      product *= kModuli[m];
      // 0.68² is 0.4624, and rounding adds less than 2^-12 of that to a norm.
      const double norm = 0.68 * std::sqrt(product);
      if (m + 1 >= least)
        largest_norms[m + 1 - least] = m < kMostNarrowModuli ? std::min(norm, 0x1.fep30) : norm;
    }
  }
};

__device__ __forceinline__ float scale_for(double squares, double largest_norm) {
  const double room = fmin(largest_norm / sqrt(squares), 0x1p126);
  return is_finite(squares) && squares != 0
             ? bit_cast<double>(bits_of(room) & Format<double>::kExponent)
             : 1;
}

struct Modulus {
  float value, inverse;           // that is rounded up
  uint32_t byte_weights[2] = {};  // 256^i mod value, in byte i
  uint32_t biases[2];             // -2^31 and -2^63 mod value

  Modulus() = default;

  explicit Modulus(uint32_t own) : value(own), inverse(std::nextafter(1.0f / own, 1.0f)) {
    for (int i = 0; i < 8; ++i) byte_weights[i / 4] |= (uint64_t(1) << 8 * i) % own << i % 4 * 8;
    for (int i = 0; i < 2; ++i) biases[i] = (own - (uint64_t(1) << (32 * i + 31)) % own) % own;
  }

  // Of four weighted sums of bytes, in the bytes of one word. Each is below 2^19, so an inverse
  // that is off by 2^-22 gives the exact quotient. Read as subnormal floats, such integers multiply
  // at twice the rate.
  __device__ __forceinline__ uint32_t residues(uint32_t a, uint32_t b, uint32_t c,
                                               uint32_t d) const {
    const auto residue = [&](uint32_t sum) EXACT_LAMBDA {
      const float folded = bit_cast<float>(sum);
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

  EXACT_INLINE uint32_t lines() const { return squares_down * kSide; }
  EXACT_INLINE int64_t plane_bytes() const {
    return int64_t(squares_down) * squares_along * kSquareBytes;
  }
  EXACT_INLINE uint8_t* first_square(int plane, uint32_t down) const {
    return data + plane * plane_bytes() + int64_t(down) * squares_along * kSquareBytes;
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
  // The sums wrap at 2^32, which so many terms of 255² do not reach.
  static constexpr int64_t kMostTerms = 65536;

  Planes factors[2];  // by product, and `room` moduli
  uint8_t* results;   // by product, tile, `room` moduli, row and column
  int32_t* count;     // of the moduli in use, which is 0 if the tiles are all to be redone
  uint32_t room, batch;
  bool adds;  // to the results of earlier terms
  Modulus moduli[kMostModuli];

  EXACT_INLINE uint8_t* result(uint32_t index, int modulus, uint32_t row, uint32_t column) const {
    const uint32_t across = index * 2 * factors[1].squares_down + column / kTileSide;
    const int64_t tile = across * 2 * factors[0].squares_down + row / kTileSide;
    return results + ((tile * room + modulus) * kTileSide + row % kTileSide) * kTileSide +
           column % kTileSide;
  }

  // Starts to fetch what `store` will add to.
  __device__ __forceinline__ void prefetch(uint32_t index, int modulus, uint32_t row,
                                           uint32_t column) const {
    if (threadIdx.x % 32 == 0)
      gpu::prefetch_packs(result(index, modulus, row, column), 16 * kTileSide);
  }

  // Stores a warp's 16 rows by 64 columns. `sums` has four for each 8 columns, as MMAs leave them.
  __device__ __forceinline__ void store(uint32_t index, int modulus, uint32_t row, uint32_t column,
                                        const uint32_t* sums) const {
    const uint32_t lane = threadIdx.x % 32;
    const Modulus& own = moduli[modulus];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint4* to = reinterpret_cast<uint4*>(
          result(index, modulus, row + lane / 4 + 8 * half, column + lane % 4 * 16));
      uint32_t words[4];
      const auto reduce = [&](auto earlier) EXACT_LAMBDA {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const auto fold = [&](int byte) EXACT_LAMBDA {
            return __dp4a(sums[8 * i + 2 * half + byte / 2 * 4 + byte % 2], own.byte_weights[0],
                          earlier(i, byte));
          };
          words[i] = own.residues(fold(0), fold(1), fold(2), fold(3));
        }
      };
      if (adds) {
        const uint4 before = *to;
        const uint32_t all[] = {before.x, before.y, before.z, before.w};
        reduce([&](int i, int byte) EXACT_LAMBDA { return all[i] >> 8 * byte & 255; });
      } else {
        reduce([](int, int) EXACT_LAMBDA { return 0u; });
      }
      *to = {words[0], words[1], words[2], words[3]};
    }
  }
};

// Both fill in `results`.
void multiply_residues(const ResidueJob& job, DeviceStream stream);
void multiply_residues_on_hopper(const ResidueJob& job, DeviceStream stream);

}  // namespace exact::cuda
