// torch selects the right values, but each device picks its own among ties. From those values, this
// finds the places that a stable sort would give. The two zeros tie, and NaNs tie above all else.
#pragma once

#include "../any_float.h"
#include "../team_sums.h"

namespace exact::routines {

struct Selection {
  static constexpr int kRun = 32, kMostSorted = 256;

  // Of a run of elements: a bit for each that comes before the last value selected, or ties with
  // it.
  struct alignas(8) Marks {
    uint32_t before, ties;
  };

  AnyFloats rows, selected;
  int64_t length, count;
  bool is_descending;
  int64_t rank;  // of the one place that is wanted, or else kAll, or kMedian of the numbers
  float* lasts;
  Marks* marks;
  int64_t* places;
  int32_t members;

  static constexpr int64_t kAll = -1, kMedian = -2;

  EXACT_INLINE int64_t runs() const { return runs_of(length, kRun); }

  // These ascend in the order that is asked for.
  EXACT_INLINE int32_t key(float x) const {
    const int32_t size = bits_of(x) & Format<float>::kNan;
    const int32_t own = x != x ? INT32_MAX : x < 0 ? -size : size;
    return is_descending ? -own : own;
  }
};

struct FindLastSelected : Selection {
  struct Latest {
    int32_t key = INT32_MIN;
    float value = 0;

    EXACT_INLINE void merge(Latest other) { *this = other.key > key ? other : *this; }
  };

  template <class Team>
  EXACT_INLINE void operator()(int64_t row, const Team& team) const {
    const Latest last = merged<Latest>(team, members, count, [&](int64_t k) EXACT_LAMBDA {
      const float value = selected.get<float>(row * count + k);
      return Latest{key(value), value};
    });
    team.each(1, [&](int) EXACT_LAMBDA { lasts[row] = last.value; });
  }
};

struct MarkRuns : Selection {
  int32_t* nans;

  EXACT_INLINE void operator()(int64_t index) const {
    uint64_t row = index;
    const int64_t first = take_digit(row, runs()) * kRun, start = row * length + first;
    const int32_t last = key(lasts[row]), present = lesser(kRun, length - first);
    constexpr int kLanes = kOnGpu ? 8 : kRun;
    uint32_t before = 0, ties = 0, of_nans = 0;
    EXACT_UNROLL
    for (int part = 0; part < kRun; part += kLanes) {
      float values[1][kLanes];
      rows.load({start + part, int(lesser(kLanes, present - part))}, values);
      EXACT_UNROLL_ALL_ON_GPU
      for (int c = 0; c < kLanes; ++c) {
        const int32_t own = key(values[0][c]);
        const uint32_t bit = 1u << (part + c);
        before |= own < last ? bit : 0, ties |= own == last ? bit : 0,
            of_nans += values[0][c] != values[0][c];
      }
    }
    const uint32_t exists = ~0u >> (kRun - present);
    marks[index] = {before & exists, ties & exists};
    if (nans) nans[index] = of_nans;
  }
};

EXACT_INLINE int ones_in(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// A team has a row, and each member some of its runs.
struct ListPlaces : Selection {
  const int32_t* nans;

  struct Counts {
    int64_t before = 0, ties = 0, nans = 0;

    EXACT_INLINE void merge(Counts other) {
      before += other.before, ties += other.ties, nans += other.nans;
    }
  };

  template <class Team>
  EXACT_INLINE void operator()(int64_t row, const Team& team) const {
    const int64_t share = runs_of(runs(), members);
    const Marks* own = marks + row * runs();
    // Two sets, for a scan by doubling.
    Counts *counts = reinterpret_cast<Counts*>(team.shared()), *spare = counts + members;
    team.each(members, [&](int member) EXACT_LAMBDA {
      Counts sum;
      const int64_t end = lesser(runs(), (member + 1) * share);
      EXACT_UNROLL_ON_GPU
      for (int64_t k = member * share; k < end; ++k)
        sum.merge(
            {ones_in(own[k].before), ones_in(own[k].ties), nans ? nans[row * runs() + k] : 0});
      counts[member] = sum;
    });
    for (int distance = 1; distance < members; distance *= 2) {
      team.each(members, [&](int member) EXACT_LAMBDA {
        spare[member] = counts[member];
        if (member >= distance) spare[member].merge(counts[member - distance]);
      });
      Counts* const done = spare;
      spare = counts, counts = done;
    }
    const Counts all = counts[members - 1];
    const int64_t wanted = rank != kMedian            ? rank
                           : lasts[row] != lasts[row] ? all.before
                                                      : (length - all.nans - 1) / 2;
    const bool sorts = rank == kAll && count <= kMostSorted;
    int64_t* out = places + row * count;
    int64_t* listed =
        sorts ? reinterpret_cast<int64_t*>(team.shared() + 2 * members * sizeof(Counts)) : out;
    team.each(members, [&](int member) EXACT_LAMBDA {
      Counts seen = member ? counts[member - 1] : Counts{};
      const Counts last = counts[member];
      for (int64_t k = member * share;
           seen.ties < last.ties || (rank == kAll && seen.before < last.before); ++k) {
        for (uint32_t left = own[k].ties | (rank == kAll ? own[k].before : 0); left != 0;
             left &= left - 1) {
          const uint32_t bit = left & (0 - left);
          const int64_t slot = own[k].ties & bit ? all.before + seen.ties++ : seen.before++;
          if (rank == kAll ? slot < count : slot == wanted)
            listed[rank == kAll ? slot : 0] = k * kRun + ones_in(bit - 1);
        }
      }
    });
    if (!sorts) return;
    int32_t* keys = reinterpret_cast<int32_t*>(listed + count);
    const int found = lesser(count, all.before + all.ties);
    team.each(found, [&](int k) EXACT_LAMBDA {
      keys[k] = key(rows.get<float>(row * length + listed[k]));
    });
    team.each(found, [&](int k) EXACT_LAMBDA {
      int earlier = 0;
      for (int other = 0; other < found; ++other)
        earlier += keys[other] < keys[k] + (other < k) * int64_t(1);
      out[earlier] = listed[k];
    });
  }
};

// The options are whether the order descends, and Selection::rank. More than kMostSorted places
// are left for a stable sort to finish.
template <class Backend>
void select(const Call& call, Backend& backend) {
  const int64_t rows = call['r'], count = call['k'], rank = call.options[1];
  require(call.tensors[0].dtype != DType::float64 && call.tensors[1].dtype != DType::float64 &&
              count <= call['n'] && (rank == Selection::kAll || count == 1),
          "the selection does not fit the rows");
  Selection of{call.tensors[0],
               call.tensors[1],
               call['n'],
               count,
               call.options[0] != 0,
               rank,
               call.allocate<float>(rows),
               nullptr,
               call.data<int64_t>(2),
               0};
  of.marks = call.allocate<Selection::Marks>(rows * of.runs());
  int32_t* nans = rank == Selection::kMedian ? call.allocate<int32_t>(rows * of.runs()) : nullptr;
  TeamSize size = team_for_sum(count);
  of.members = size.members;
  backend.teams(FindLastSelected{of}, rows, size);
  each(backend, MarkRuns{of, nans}, rows * of.runs(), 2 * of.kRun);
  size = team_for_sum(of.runs() + count), of.members = size.members;
  size.shared_bytes =
      2 * size.members * sizeof(ListPlaces::Counts) + 12 * lesser(count, of.kMostSorted);
  backend.teams(ListPlaces{of, nans}, rows, size);
}

}  // namespace exact::routines
