// Cuts a fast product into launches whose scratch memory is bounded.
#pragma once

#include <algorithm>
#include <array>

#include "portable_tiles.h"
#include "rounding.h"

namespace exact::gpu {

inline constexpr int64_t kMostPanelBytes = 1 << 30, kMostPlaneBytes = 64 << 20;

// A kernel that multiplies, and what it needs.
struct FastKernel {
  enum FormOfB {
    kPanels,
    kQuanta,  // it rounds b itself
    kRaw,     // it also measures b, and cannot take part of the terms
  };

  int rows, columns;   // of a tile
  int tiles_at_once;   // on the device
  double nanoseconds;  // for a segment of a tile, on an H100
  FormOfB form_of_b;
  std::function<void(const FastJob&)> multiply;
};

template <class Launch>
FastKernel portable_fast_kernel(const Launch& launch, int processors) {
  using Tiles = PortableFastTiles;
  return {Tiles::kRows,
          Tiles::kColumns,
          2 * processors,
          14000,
          FastKernel::kPanels,
          [launch](const FastJob& job) {
            const TileJob tiles(job, Tiles::kRows, Tiles::kColumns);
            launch(Tiles{}, tiles, tiles.tiles(), Tiles::kMostThreads, Tiles::kSharedBytes);
          }};
}

template <class Launch>
class FastSchedule {
 public:
  FastSchedule(const FastPlan& plan, const FastKernel& kernel, int processors, const Launch& launch)
      : plan_(plan), kernel_(kernel), processors_(processors), launch_(launch) {}

  void run() {
    const BatchLoop loop = plan_.batch.empty() ? BatchLoop{1, 0, 0, 0, 0} : plan_.batch[0];
    const FastJob whole{plan_.first, loop, plan_.groups, {}};
    most_ = whole;
    const int larger_side = bytes_of_panels(whole, 1) > bytes_of_panels(whole, 0);
    while (bytes_of_panels(most_) > kMostPanelBytes && shrink(most_, larger_side)) {
    }
    most_.parts = parts_for(most_);
    lay_out(plan_.scratch(lay_out(nullptr)));
    const Product &all = plan_.first, &most = most_.first;
    for (int64_t outer = 0; outer < plan_.batch_size(); outer += loop.size) {
      for (int64_t index = 0; index < loop.size; index += most_.loop.size) {
        const Product product = plan_[outer + index];
        for (int64_t row = 0; row < all.rows; row += most.rows) {
          int64_t column = 0;
          do {
            FastJob job = most_;
            job.first = product.part(row, most.rows, column, most.columns);
            job.loop.size = lesser(most_.loop.size, loop.size - index);
            job.groups.skipped_rows = job.groups.cut_rows() ? row : 0;
            if (plan_.largest[0]) job.factors[0].largest = plan_.largest[0] + row;
            if (plan_.largest[1]) job.factors[1].largest = plan_.largest[1] + column;
            // A group's matrix is rounded only if the launch has rows for it.
            const bool keeps_b = most.columns == all.columns && !job.groups.cut_rows();
            run_lines(job, {column == 0, row == 0 || !keeps_b});
          } while ((column += most.columns) < all.columns);
        }
      }
    }
  }

 private:
  using Side = RoundingJob::Side;
  using Sides = std::array<bool, 2>;

  int rounded_sides() const { return kernel_.form_of_b == FastKernel::kRaw ? 1 : 2; }

  int64_t bytes_of_panels(const FastJob& job, int side) const {
    if (plan_.only_measures) return job.runs(side) * Panel::kBytes;  // which limits the lines
    if (side == 1 && kernel_.form_of_b == FastKernel::kRaw) return 0;
    const bool has_panels = side == 0 || kernel_.form_of_b == FastKernel::kPanels;
    return std::max(job.panels(side) * (has_panels ? Panel::kBytes : 2 * Panel::kLines),
                    job.runs(side) * Panel::kLines * 64);
  }
  int64_t bytes_of_panels(const FastJob& job) const {
    return bytes_of_panels(job, 0) + bytes_of_panels(job, 1);
  }

  // Fewer lines mean that the other factor is rounded more often, and fewer terms that the sums
  // pass through memory. Returns false if nothing can be cut.
  bool shrink(FastJob& job, int larger_side) const {
    const auto halve = [](int64_t& count, int64_t unit) {
      return count = ceil_div(count, 2 * unit) * unit, true;
    };
    Product& product = job.first;
    if (!job.groups.ends && job.loop.size > 1) return halve(job.loop.size, 1);
    const bool cuts_terms = !job.groups.ends && kernel_.form_of_b != FastKernel::kRaw;
    const int64_t least = cuts_terms ? 2048 : 256;
    for (int side : {larger_side, 1 - larger_side}) {
      int64_t& lines = side == 0 ? product.rows : product.columns;
      if (lines > least && 4 * bytes_of_panels(job, side) > kMostPanelBytes)
        return halve(lines, 256);
    }
    return cuts_terms && product.terms > kSegment && halve(product.terms, kSegment);
  }

  // Among how many blocks it is quickest to share each tile's segments.
  int parts_for(const FastJob& job) const {
    if (job.groups.ends || plan_.only_measures || kernel_.form_of_b == FastKernel::kRaw) return 1;
    const int64_t segments = fast::segments_in(job.first.terms);
    const int64_t tiles = TileJob(job, kernel_.rows, kernel_.columns).tiles();
    const auto time = [&](int64_t parts) {
      const double rounds = ceil_div(tiles * parts, kernel_.tiles_at_once);
      return rounds * (ceil_div(segments, parts) + 2) * kernel_.nanoseconds +
             (parts == 1 ? 0 : 4000 + job.results() * (parts + 1) * 3e-3);
    };
    int64_t best = 1;
    const int64_t least = std::max<int64_t>(ceil_div(segments, fast::kSegmentsInInt32), 2);
    const int64_t most = std::min({segments / 2, kMostPlaneBytes / 4 / job.results(),
                                   least + 4 * kernel_.tiles_at_once / tiles});
    for (int64_t parts = least; parts <= most; ++parts) {
      if (time(parts) < time(best)) best = parts;
    }
    return best;
  }

  Side side_of(const FastJob& job, int side) const {
    const Matrix& matrix = factor(job.first, side);
    const int64_t terms = job.first.terms / (job.groups.cut_terms ? job.groups.count : 1);
    const int64_t segments = fast::segments_in(terms);
    const int spare_bits = 6 - std::clamp(ceil_log2(lines_of(job.first, side)) - 1, 3, 6);
    Side own;
    // The teams of a warp read adjacent memory. Lines that are read twice should stay in the
    // cache, so a block takes few. One that only measures takes two rounds instead, to pay
    // for working out its place.
    const bool has_many = lines_of(job.first, side) * job.loop.size >= 4096;
    const int round_bits = has_many && !job.factors[side].panels ? 1 : 0;
    own.span_bits =
        std::clamp(ceil_log2(segments) - round_bits, 0, matrix.is_along_memory() ? 6 : spare_bits);
    const int64_t slots = job.slots(side, own.lines(), job.shares(side) ? 1 : job.loop.size);
    const int64_t span = 1 << own.span_bits, rounds = ceil_div(segments, span);
    if (slots != 0 && rounds > (matrix.is_along_memory() ? 8 : 2))
      own.sharers = std::min(
          {std::max<int64_t>(kBlocksOfProcessor * processors_ / slots, 1), rounds, 32 * span});
    own.slots = slots, own.blocks = slots * own.sharers;
    own.all_lines = job.runs(side) * Panel::kLines;
    return own;
  }

  // Shares out the one allocation that serves all the launches, and returns its size.
  int64_t lay_out(char* memory) {
    int64_t bytes = 0;
    const auto reserve = [&](auto*& pointer, int64_t count) {
      if (memory) pointer = reinterpret_cast<std::decay_t<decltype(pointer)>>(memory + bytes);
      bytes += ceil_div(count * sizeof(*pointer), 1024) * 1024;
    };
    for (int side = 0; side < rounded_sides(); ++side) {
      Rounded& own = most_.factors[side];
      reserve(own.largest, most_.runs(side) * Panel::kLines);
      if (plan_.only_measures) continue;
      if (side == 1 && kernel_.form_of_b == FastKernel::kQuanta) {
        reserve(own.quanta, most_.panels(side) * Panel::kLines);
      } else {
        reserve(own.panels, most_.panels(side) * Panel::kBytes);
      }
    }
    if (most_.parts > 1) reserve(most_.planes, most_.parts * most_.results());
    if (most_.first.terms < plan_.first.terms) reserve(carried_, most_.results());
    return bytes;
  }

  void round(const FastJob& job, Sides are_new, bool is_given) {
    RoundingJob first{job, {}}, last = first;
    for (int side = 0; side < rounded_sides(); ++side) {
      if (!are_new[side]) continue;
      Side& own = last.sides[side] = side_of(job, side);
      if (is_given) own.source = RoundingJob::kGiven;
      if (is_given || own.sharers == 1) continue;
      const int64_t bytes = own.sharers * own.all_lines * 4;
      if (bytes > bytes_of_partial_[side]) {
        partial_[side] = reinterpret_cast<int32_t*>(plan_.scratch(bytes));
        bytes_of_partial_[side] = bytes;
      }
      own.partial = partial_[side];
      first.sides[side] = own, first.sides[side].is_final = false;
      own.source = RoundingJob::kMerged;
    }
    for (const RoundingJob& own : {first, last}) {
      constexpr int kThreads = RoundFactors::kMostThreads;
      if (const uint32_t blocks = own.sides[0].blocks + own.sides[1].blocks)
        launch_(RoundFactors{}, own, blocks, kThreads, kThreads * 8);
    }
  }

  // A factor is new unless the last call had the same lines.
  void run_lines(const FastJob& job, Sides are_new) {
    const bool is_given = plan_.largest[1];
    const int64_t terms = job.first.terms, most_terms = most_.first.terms;
    if (plan_.only_measures) return round(job, are_new, false);
    if (terms == most_terms) return round(job, are_new, is_given), multiply(job);

    FastJob own = job;
    for (Rounded& factor : own.factors) factor.panels = nullptr, factor.quanta = nullptr;
    if (!is_given) round(own, are_new, false);
    for (int64_t first = 0; first < terms; first += most_terms) {
      own = job;
      own.first.a.data = job.first.a.at(0, first), own.first.b.data = job.first.b.at(0, first);
      own.first.terms = lesser(most_terms, terms - first);
      if (first != 0) own.carried = carried_;
      if (first + most_terms < terms)
        own.first.out = {reinterpret_cast<char*>(carried_), DType::int64, 8, job.first.columns, 1};
      round(own, {true, true}, true), multiply(own);
    }
  }

  void multiply(FastJob job) const {
    if (!job.planes) return kernel_.multiply(job);
    const int64_t segments = fast::segments_in(job.first.terms);
    job.segments_of_part = ceil_div(segments, job.parts);
    job.parts = ceil_div(segments, job.segments_of_part);
    kernel_.multiply(job);
    constexpr int kThreads = AddPlanes::kMostThreads;
    launch_(AddPlanes{}, job, ceil_div(AddPlanes::threads(job), kThreads), kThreads, 0);
  }

  static constexpr int kBlocksOfProcessor = 6;

  const FastPlan& plan_;
  const FastKernel& kernel_;
  const int processors_;
  const Launch& launch_;
  FastJob most_;  // the largest job, with the scratch memory
  int64_t* carried_ = nullptr;
  int32_t* partial_[2] = {};
  int64_t bytes_of_partial_[2] = {};
};

}  // namespace exact::gpu
