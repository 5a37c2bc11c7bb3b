// scatter and scatter_add along the middle of [outer, size, inner], in place, for short lines of
// indices. A team links its terms into a list for each hash of their place. The first of a place in
// its list then adds them all exactly, or copies the last of the line, so their order in the list
// is of no account. An index out of range is absent.
#pragma once

#include "../any_float.h"
#include "../exact_dot.h"

namespace exact::routines {

struct Scatter {
  static constexpr int kMostTerms = 2048, kLeastBlocks = 3;

  Matrices<int64_t> index;
  AnyFloats source, out;
  int64_t lines, terms, size, inner;
  int32_t lines_of_team, slot_bits;
  bool adds;

  struct Term {
    int64_t place;  // or -1
    float value;
    int32_t next;
  };

  struct Sharers {
    const Term* all;
    int32_t first;
    float start;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      sum.add(start, 1.0);
      for (int32_t k = first; k >= 0; k = all[k].next) {
        if (all[k].place == all[first].place) sum.add(all[k].value, 1.0);
      }
    }
  };

  static EXACT_RARE void add_all(Sharers sharers, AnyFloats to) {
    store_short_dot(sharers, to.dtype, to.data);
  }

  // A copy keeps a NaN's bits.
  EXACT_INLINE uint32_t bits_at(int64_t from) const {
    return source.dtype == DType::float32 ? reinterpret_cast<const uint32_t*>(source.data)[from]
                                          : reinterpret_cast<const uint16_t*>(source.data)[from];
  }

  EXACT_INLINE void copy_last(const Term* all, int32_t first) const {
    const int64_t place = all[first].place;
    int32_t last = first;
    for (int32_t k = all[first].next; k >= 0; k = all[k].next)
      last = k > last && all[k].place == place ? k : last;
    const uint32_t bits = bits_of(all[last].value);
    out.dtype == DType::float32 ? void(reinterpret_cast<uint32_t*>(out.data)[place] = bits)
                                : void(reinterpret_cast<uint16_t*>(out.data)[place] = bits);
  }

  EXACT_INLINE uint32_t slot(int64_t place) const {
    return uint32_t(place) * 0x9e3779b9u >> (32 - slot_bits);
  }

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int count = lesser(lines_of_team, lines - item * lines_of_team);
    Term* all = reinterpret_cast<Term*>(team.shared());
    int32_t* heads = reinterpret_cast<int32_t*>(all + lines_of_team * terms);
    team.each(1 << slot_bits, [&](int i) EXACT_LAMBDA { heads[i] = -1; });
    team.each(count, terms, [&](int line, int k) EXACT_LAMBDA {
      uint64_t outer = item * lines_of_team + line;
      const int64_t column = take_digit(outer, inner), at = index(outer, k, column);
      Term& own = all[line * terms + k];
      own.place =
          uint64_t(at) < uint64_t(size) ? (int64_t(outer) * size + at) * inner + column : -1;
      if (own.place < 0) return;
      const int64_t from = (outer * terms + k) * inner + column;
      own.value = adds ? source.get<float>(from) : bit_cast<float>(bits_at(from));
      own.next = exchange_in_team(heads + slot(own.place), line * terms + k);
    });
    team.each(count * terms, [&](int k) EXACT_LAMBDA {
      const Term own = all[k];
      if (own.place < 0) return;
      int32_t other = heads[slot(own.place)];
      while (all[other].place != own.place) other = all[other].next;
      if (other != k) return;
      if (!adds) return copy_last(all, k);
      for (other = own.next; other >= 0 && all[other].place != own.place;) other = all[other].next;
      const float start = out.get<float>(own.place);
      other < 0 ? out.store(own.place, sum_of_two(start, own.value))
                : add_all({all, k, start}, out.from(own.place));
    });
  }

  // The CPU's team is one thread.
  static EXACT_INLINE int32_t exchange_in_team(int32_t* place, int32_t value) {
    if constexpr (kOnGpu) return exchange(place, value);
    const int32_t before = *static_cast<volatile int32_t*>(place);
    return *place = value, before;
  }
};

// The option: whether it adds.
template <class Backend>
void scatter(const Call& call, Backend& backend) {
  const int64_t terms = call['n'], lines = call['o'] * call['i'];
  require(terms > 0 && terms <= Scatter::kMostTerms, "a line has no terms, or too many");
  require(call.tensors[1].dtype == call.tensors[2].dtype && call.tensors[1].dtype != DType::float64,
          "it is for one short float dtype");
  const int32_t lines_of_team = std::max<int64_t>((kOnGpu ? 256 : 512) / terms, 1);
  const int64_t held = lines_of_team * terms, slots = (kOnGpu ? 1 : 8) * power_of_two_from(held);
  const Scatter kernel{call.matrices<int64_t>(0),
                       call.tensors[1],
                       call.tensors[2],
                       lines,
                       terms,
                       call['s'],
                       call['i'],
                       lines_of_team,
                       63 - leading_zeros(slots),
                       call.options[0] != 0};
  backend.teams(kernel, runs_of(lines, lines_of_team),
                {held, held * int64_t(sizeof(Scatter::Term)) + 4 * slots, 16 * held});
}

}  // namespace exact::routines
