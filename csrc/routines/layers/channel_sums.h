// Passes over a dense array of samples, channels and places, in either layout: pointwise ones, and
// exact sums over the elements of a channel or of a group.
#pragma once

#include "../any_float.h"
#include "../team_sums.h"

namespace exact::routines {

// Some samples and channels.
struct Box {
  int64_t sample, samples, channel, channels;
};

struct ChannelLayout {
  int64_t samples, channels, places;
  bool has_channels_last;

  // Of element k of a box.
  EXACT_INLINE int64_t offset(const Box& box, uint64_t k, int64_t& sample, int64_t& channel) const {
    const int64_t place = take_digit(k, places);
    channel = box.channel + take_digit(k, box.channels), sample = box.sample + k;
    return has_channels_last ? (sample * places + place) * channels + channel
                             : (sample * channels + channel) * places + place;
  }
};

// How teams share the array. It is seen as slabs of rows and columns, and a member has `Count`
// columns of every few rows. The columns are the channels, or else all belong to one.
template <int Count>
struct Cover {
  static constexpr int kRows = 8;  // at a time

  ChannelLayout layout;
  bool joins_samples;
  int64_t slabs, slab_stride, length, row_stride, columns;  // `length` ends a slab's last row
  int32_t width = 1, height = 1, rows_of_member;            // the first two count members
  int64_t across, down;                                     // teams in a slab

  Cover(const ChannelLayout& of, bool may_join_samples) : layout(of) {
    constexpr int kMembers = kOnGpu ? 128 : 1;
    const int64_t sample = of.channels * of.places;
    joins_samples =
        may_join_samples && (of.has_channels_last || of.places < (kOnGpu ? 1 << 14 : 64));
    if (of.has_channels_last) {
      slabs = joins_samples ? 1 : of.samples, row_stride = columns = of.channels;
      slab_stride = length = sample * (joins_samples ? of.samples : 1);
    } else if (joins_samples) {
      slabs = of.channels, slab_stride = columns = of.places, row_stride = sample;
      length = (of.samples - 1) * sample + of.places;
    } else {
      slabs = of.samples * of.channels, slab_stride = length = of.places;
      row_stride = columns =
          Count * std::min<int64_t>(kMembers, power_of_two_from(length / Count / kRows));
    }
    const int64_t vectors = runs_of(columns, Count);
    const int64_t rows = length > 0 && row_stride > 0 ? runs_of(length, row_stride) : 0;
    width = std::min<int64_t>(power_of_two_from(vectors),
                              of.has_channels_last ? std::min(32, kMembers) : kMembers);
    if (width > 16 && vectors % width != 0 && vectors % width <= width / 2) width /= 2;
    height = std::min<int64_t>(kMembers / width, power_of_two_from(runs_of(rows, kRows)));
    const int64_t even = slabs * rows * vectors / (kOnGpu ? 1 << 17 : 1 << 6);
    rows_of_member = runs_of(std::clamp<int64_t>(even, 1, 512), kRows) * kRows;
    across = runs_of(vectors, width), down = runs_of(rows, int64_t(height) * rows_of_member);
  }

  int64_t teams() const { return slabs * down * across; }
  TeamSize team_size(int64_t bytes_of_member) const {
    return {width * height, width * height * bytes_of_member, 8 * Count * rows_of_member};
  }

  // Of each sample and channel, or of each channel if the samples are joined.
  EXACT_INLINE int64_t parts() const { return layout.has_channels_last ? down : down * across; }

  struct Strip {
    int64_t sample, channel, part;
    int64_t first, left;  // in the array; and from there to the end of the slab
    int32_t count;
  };

  EXACT_INLINE Strip strip(uint64_t team, int member) const {
    const int64_t block = take_digit(team, across), band = take_digit(team, down), slab = team;
    const int64_t column = (block * width + (member & (width - 1))) * Count;
    const int64_t row = band * height * rows_of_member + uint32_t(member) / uint32_t(width);
    const int64_t offset = row * row_stride + column;
    const int64_t channel = layout.has_channels_last ? column : take_digit(team, layout.channels);
    return {int64_t(team),
            channel,
            layout.has_channels_last ? band : band * across + block,
            slab * slab_stride + offset,
            length - offset,
            int32_t(lesser(Count, columns - column))};
  }

  // Calls visit(patch).
  template <class Visitor>
  EXACT_INLINE void each_patch(Strip strip, Visitor visit) const {
    const int64_t stride = height * row_stride;
    EXACT_KEEP_LOOP
    for (int wanted = strip.count > 0 ? rows_of_member : 0; wanted > 0;) {
      if (strip.left <= 0) break;
      int rows = lesser(kRows, wanted), count = strip.count;
      while (rows > 1 && (rows - 1) * stride + count > strip.left) --rows;
      visit(AnyFloats::Patch{strip.first, int(lesser(count, strip.left)), rows, stride});
      strip.first += rows * stride, strip.left -= rows * stride, wanted -= rows;
    }
  }

  // What a formula knows of each lane's channel. The CPU wants the lanes side by side.
  template <class Formula>
  struct Known {
    using F = typename Formula::Real;
    using Values = typename Formula::Values;
    static constexpr int kValues = sizeof(Values) / sizeof(typename Values::value_type);
    typename Values::value_type values[kValues][Count];

    EXACT_INLINE Known(const Formula& formula, const Cover& cover, const Strip& strip) {
      Values own{};
      EXACT_UNROLL_ALL_ON_GPU
      for (int c = 0; c < Count; ++c) {
        if (c < strip.count && (c == 0 || cover.layout.has_channels_last))
          own = formula.values(strip.sample, strip.channel + c);
        EXACT_UNROLL
        for (int i = 0; i < kValues; ++i) values[i][c] = own.at[i];
      }
    }

    EXACT_INLINE Values operator[](int c) const {
      Values own;
      EXACT_UNROLL
      for (int i = 0; i < kValues; ++i) own.at[i] = values[i][c];
      return own;
    }
  };
};

template <class T, int Count>
struct Few {
  using value_type = T;
  T at[Count];
};

// A formula has the arrays `x` and perhaps `g`, values(sample, channel), and of(x, g, values).
template <class Formula, int Count>
struct MapChannels {
  using F = typename Formula::Real;
  static constexpr int kRows = Cover<Count>::kRows, kLeastBlocks = 2;

  Cover<Count> cover;
  Formula formula;
  AnyFloats out;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    team.each(cover.width * cover.height, [&](int member) EXACT_LAMBDA {
      const auto strip = cover.strip(item, member);
      typename Cover<Count>::template Known<Formula> known(formula, cover, strip);
      cover.each_patch(strip, [&](AnyFloats::Patch patch) EXACT_LAMBDA {
        F x[kRows][Count], g[kRows][Count] = {};
        formula.x.load(patch, x);
        if constexpr (Formula::kHasGradient) formula.g.load(patch, g);
        EXACT_UNROLL_ALL_ON_GPU
        for (int r = 0; r < kRows; ++r) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) x[r][c] = formula.of(x[r][c], g[r][c], known[c]);
        }
        out.store(patch, x);
      });
    });
  }
};

// For a formula that gives a few terms. Each sum has an Estimate for each part.
template <class Formula, int Count>
struct SumChannels {
  using F = typename Formula::Real;
  using Terms = typename Formula::Terms;
  using Term = typename Terms::value_type;
  static constexpr int kSums = sizeof(Terms) / sizeof(Term), kRows = Cover<Count>::kRows;
  static constexpr int kLeastBlocks = 2;

  Cover<Count> cover;
  Formula formula;
  Estimate* parts;  // by sample, channel, sum and part

  struct Totals {
    double high[kSums][Count] = {}, low[kSums][Count] = {}, error[kSums][Count] = {};

    EXACT_INLINE Estimate at(int k, int c) const { return {high[k][c], low[k][c], error[k][c]}; }
    EXACT_INLINE void add(int k, int c, double term) {
      Estimate sum = at(k, c);
      sum.add(term);
      high[k][c] = sum.high, low[k][c] = sum.low, error[k][c] = sum.error;
    }
  };

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const bool is_last = cover.layout.has_channels_last;
    const int members = cover.width * cover.height, lanes = is_last ? Count : 1;
    Estimate* shared = reinterpret_cast<Estimate*>(team.shared());
    team.each(members, [&](int member) EXACT_LAMBDA {
      const auto strip = cover.strip(item, member);
      typename Cover<Count>::template Known<Formula> known(formula, cover, strip);
      Totals totals;
      cover.each_patch(strip,
                       [&](AnyFloats::Patch patch) EXACT_LAMBDA { add(patch, known, totals); });
      EXACT_UNROLL_ALL_ON_GPU
      for (int k = 0; k < kSums; ++k) {
        Estimate all = totals.at(k, 0);
        EXACT_UNROLL_ALL_ON_GPU
        for (int c = 1; c < Count; ++c) {
          is_last ? void(shared[(c * kSums + k) * members + member] = totals.at(k, c))
                  : all.merge(totals.at(k, c));
        }
        shared[k * members + member] = all;
      }
    });
    const int kept = is_last ? cover.width : 1;
    EXACT_KEEP_LOOP
    for (int half = members / 2; half >= kept; half /= 2) {
      team.each(lanes * kSums, half, [&](int sum, int i) EXACT_LAMBDA {
        shared[sum * members + i].merge(shared[sum * members + i + half]);
      });
    }
    team.each(lanes * kSums, kept, [&](int sum, int member) EXACT_LAMBDA {
      const auto strip = cover.strip(item, member);
      const int64_t channel = strip.sample * cover.layout.channels + strip.channel;
      if (sum < strip.count * kSums)
        parts[(channel * kSums + sum) * cover.parts() + strip.part] =
            shared[sum * members + member];
    });
  }

  template <class Known>
  EXACT_INLINE void add(AnyFloats::Patch patch, const Known& known, Totals& totals) const {
    if constexpr (std::is_same_v<Term, float>) {
      F x[kRows][Count], g[kRows][Count] = {};
      load(patch, x, g);
      // So few terms nearly always add exactly in float64: see math/sums/estimate.h.
      double sums[kSums][Count];
      uint32_t is_inexact[Count] = {};
      each_constant<kSums>([&](auto k) EXACT_LAMBDA {
        double own[Count];
        float sizes[Count];
        uint32_t least[Count];
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) own[c] = sizes[c] = 0, least[c] = ~0u;
        EXACT_UNROLL_ALL_ON_GPU
        for (int r = 0; r < kRows; ++r) {
          if (r >= patch.rows) break;
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) {
            const float term = formula.of(x[r][c], g[r][c], known[c]).at[decltype(k)::value];
            const uint32_t key = Magnitudes::key(bits_of(term));
            own[c] += term, sizes[c] += libm::fabs(term);
            least[c] = key < least[c] ? key : least[c];
          }
        }
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const uint32_t top = bits_of(sizes[c]) >> 23;
          is_inexact[c] |= (top > (least[c] >> 24) + 28) | (top > 254);
          sums[decltype(k)::value][c] = own[c];
        }
      });
      if (!any_of(is_inexact)) {
        EXACT_UNROLL_ALL_ON_GPU
        for (int k = 0; k < kSums; ++k) {
          EXACT_EACH_LANE
          for (int c = 0; c < Count; ++c) totals.add(k, c, c < patch.count ? sums[k][c] : 0);
        }
        return;
      }
    }
    // Where this is rare, it reads a row at a time, to leave the registers to the above.
    constexpr int kAtOnce = std::is_same_v<Term, float> ? 1 : kRows;
    EXACT_KEEP_LOOP
    for (; patch.rows > 0; patch.rows -= kAtOnce, patch.first += kAtOnce * patch.row_stride) {
      F x[kAtOnce][Count], g[kAtOnce][Count] = {};
      load(patch, x, g);
      EXACT_UNROLL_ALL_ON_GPU
      for (int r = 0; r < kAtOnce; ++r) {
        if (r >= patch.rows) break;
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          Terms terms = formula.of(x[r][c], g[r][c], known[c]);
          EXACT_UNROLL
          for (int k = 0; k < kSums; ++k) totals.add(k, c, c < patch.count ? terms.at[k] : 0);
        }
      }
    }
  }

  template <int Rows>
  EXACT_INLINE void load(AnyFloats::Patch patch, F (&x)[Rows][Count], F (&g)[Rows][Count]) const {
    formula.x.load(patch, x);
    if constexpr (Formula::kHasGradient) formula.g.load(patch, g);
  }

  // One of the sums over a box, divided by `count` and rounded once to T. Then calls use(that) on
  // one member.
  template <class T, class Team, class Use>
  EXACT_INLINE void finish(const Team& team, int members, Box box, int sum, int64_t count,
                           Use use) const {
    const int64_t each = cover.parts(), samples = cover.joins_samples ? 1 : box.samples;
    const Estimate total = merged<Estimate>(
        team, members, samples * box.channels * each, [&](uint64_t k) EXACT_LAMBDA {
          const int64_t part = take_digit(k, each),
                        channel = box.channel + take_digit(k, box.channels);
          return parts[(((box.sample + k) * cover.layout.channels + channel) * kSums + sum) * each +
                       part];
        });
    team.each(1, [&](int) EXACT_LAMBDA {
      T result;
      if (count == 0 || !store_if_settled<Term>(total, count, kDTypeOf<T>, &result))
        add_exactly(cover.layout, formula, box, sum, count, kDTypeOf<T>, &result);
      use(result);
    });
  }

  static EXACT_RARE void add_exactly(ChannelLayout layout, Formula formula, Box box, int sum,
                                     int64_t count, DType dtype, void* to) {
    LongSum<Term> total;
    for (int64_t k = 0; k < box.samples * box.channels * layout.places; ++k) {
      int64_t sample, channel;
      const int64_t at = layout.offset(box, k, sample, channel);
      const F g = Formula::kHasGradient ? formula.g.template get<F>(at) : 0;
      total.add(
          formula.of(formula.x.template get<F>(at), g, formula.values(sample, channel)).at[sum]);
      if (total.special == Decomposed::kNan) break;
    }
    const FloatFields format = FloatFields::of(dtype);
    format.store(total.rounded(count, format), to);
  }
};

template <class Backend, class Formula>
void map_channels(Backend& backend, const ChannelLayout& layout, bool may_join_samples,
                  const Formula& formula, AnyFloats out) {
  constexpr int kLanes = kOnGpu ? 16 / sizeof(typename Formula::Real) : 16;
  const Cover<kLanes> cover(layout, may_join_samples);
  backend.teams(MapChannels<Formula, kLanes>{cover, formula, out}, cover.teams(),
                cover.team_size(0));
}

template <class Backend, class Formula>
auto sum_channels(const Call& call, Backend& backend, const ChannelLayout& layout,
                  bool may_join_samples, const Formula& formula) {
  constexpr int kLanes = !kOnGpu ? 16 : Formula::kHasGradient ? 2 : 4;
  using Kernel = SumChannels<Formula, kLanes>;
  const Cover<kLanes> cover(layout, may_join_samples);
  const int64_t samples = cover.joins_samples ? 1 : layout.samples;
  const Kernel kernel{
      cover, formula,
      call.allocate<Estimate>(samples * layout.channels * Kernel::kSums * cover.parts())};
  backend.teams(kernel, cover.teams(), cover.team_size(Kernel::kSums * kLanes * sizeof(Estimate)));
  return kernel;
}

}  // namespace exact::routines
