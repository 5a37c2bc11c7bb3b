// Which kernel a correctly rounded product takes on which card, by a model of their times. The
// constants are nanoseconds that were measured on an H100, and are scaled by a card's rates.
#pragma once

#include <algorithm>
#include <array>

#include "job.h"

namespace exact::gpu {

// Multiply-adds of one processor in a nanosecond, which are 0 for a kernel that the card lacks.
struct CardRates {
  int processors;
  double float64, float64_matrices, int8_matrices;
  double bytes;  // of memory in a nanosecond

  // `float64_ratio` is the rate of float32 over that of float64.
  static CardRates of_nvidia(int architecture, int processors, double gigahertz, int float64_ratio,
                             double bytes) {
    const bool is_for_science = float64_ratio <= 2, has_matrices = architecture >= 80;
    const double float64 = gigahertz * (architecture <= 80 ? 64 : 128) / float64_ratio;
    // From Blackwell on, our kernel is that for Ampere. The B300 has little int8.
    const int int8 = !is_for_science      ? (architecture == 103 ? 256 : 1024)
                     : architecture == 90 ? 4096
                                          : 2048;
    return {processors, float64,
            has_matrices * float64 * (is_for_science && architecture <= 90 ? 2 : 1),
            has_matrices * gigahertz * int8, bytes};
  }

  // A core has eight vector engines, each with one float64 lane in a B580.
  static CardRates of_intel(int engines, double gigahertz) {
    return {std::max(engines / 8, 1), 8 * gigahertz, 0, 0, 3.0 * engines};
  }
};

inline const CardRates kH100 = CardRates::of_nvidia(90, 132, 1.98, 2, 3350);

enum class ProductPath { kTiles, kSingleRows, kFewRows, kInt8 };

struct TileChoice {
  int64_t parts;
  double nanoseconds;
};

// Into how many parts the float64 tiles cut the terms.
inline TileChoice choose_parts(ProductJob job, const CardRates& card) {
  constexpr int64_t kMostPartialBytes = 64 << 20;
  const double slowness = kH100.float64_matrices / std::max(card.float64_matrices, card.float64);
  job.set_tile(kTileSide, kTileSide);
  TileChoice best{1, INFINITY};
  for (int64_t parts = 1;; parts += 1 + parts / 4) {
    const double terms = ceil_div(job.first.terms, parts);
    const double rounds = ceil_div(job.blocks() * parts, card.processors);
    // A lone tile cannot keep a multiprocessor busy.
    double time = (rounds + 1) * ((21 * terms + 400) * slowness + 1800);
    const int64_t bytes = parts * job.results() * sizeof(Bounded);
    if (parts > 1) time += 3000 + 200 * parts + bytes * 4 / card.bytes;
    if (parts > 1 && (terms < 64 || bytes > kMostPartialBytes)) return best;
    if (time < best.nanoseconds) best = {parts, time};
  }
}

// Reading b once for each `rows` rows, with so many float64 steps for each element.
inline double time_of_reading(const ProductJob& job, const CardRates& card, int rows,
                              double steps) {
  const Product& product = job.first;
  const double elements = double(job.batch) * ceil_div(product.rows, rows) *
                          ceil_div(product.columns, 32) * 32 * (product.terms + 512);
  const double of_memory =
      (product.b.element_bytes == 4 ? 9.5e-4 : 5.5e-4) * kH100.bytes / card.bytes;
  return 3000 + elements * std::max(of_memory, steps / (card.processors * card.float64));
}

EXACT_INLINE bool has_float32_factor(const Product& product) {
  return product.a.element_bytes == 4 || product.b.element_bytes == 4;
}

// How many moduli normal data needs.
inline int usual_moduli(const Product& product) {
  return has_float32_factor(product) ? 11 : product.out.dtype == DType::bfloat16 ? 7 : 8;
}

inline bool suits_int8(const Product& product) {
  return !product.hiding.any() && !product.is_unrounded() && product.terms > 0 &&
         product.terms < 1 << 30;
}

inline double time_of_int8(const ProductJob& job, const CardRates& card) {
  const Product& product = job.first;
  const int moduli = usual_moduli(product);
  const int64_t tiles =
      job.batch * moduli * ceil_div(product.rows, 256) * ceil_div(product.columns, 256);
  const double rounds = ceil_div(2 * tiles, card.processors);
  const double lines = std::max<int64_t>(
      job.batch * (ceil_div(product.rows, 64) + ceil_div(product.columns, 64)) * 64,
      32 * card.processors);
  const double elements = lines * std::max<int64_t>(product.terms, 512) + job.results();
  return 28000 + rounds * (4.6 * product.terms * kH100.int8_matrices / card.int8_matrices + 2000) +
         elements * moduli * 7e-4 * kH100.bytes / card.bytes;
}

// By ProductPath.
inline std::array<double, 4> times_of_paths(const ProductJob& job, const CardRates& card) {
  // Float32 takes a second product, of the magnitudes.
  const int products = job.first.b.element_bytes == 4 ? 2 : 1;
  return {choose_parts(job, card).nanoseconds, time_of_reading(job, card, 1, 1.25 + products),
          card.float64_matrices ? time_of_reading(job, card, 8, 1.25 + 8 * products) : INFINITY,
          card.int8_matrices && suits_int8(job.first) ? time_of_int8(job, card) : INFINITY};
}

inline ProductPath choose_path(const ProductJob& job, const CardRates& card) {
  if (job.gather.lines) return ProductPath::kTiles;
  const std::array<double, 4> times = times_of_paths(job, card);
  return ProductPath(std::min_element(times.begin(), times.end()) - times.begin());
}

}  // namespace exact::gpu
