// A sparse matrix times a dense one: the real result, rounded once.
//
// Entry e adds weights[e] times a row of the dense matrix to the result's row places[e]. That row
// is sources[e], or without sources e over an option. An entry that is out of range is absent. The
// entries of a row are linked in whatever order they arrive, as the sum has none.
#pragma once

#include "call.h"
#include "exact_dot.h"

namespace exact::routines {

template <class T>
struct alignas(8) Entry {
  int32_t next, source;
  T weight;
};

struct ClearLists {
  int32_t* firsts;

  EXACT_INLINE void operator()(int64_t i) const { firsts[i] = -1; }
};

template <class T>
struct LinkEntries {
  const int64_t *places, *sources;
  const T* weights;
  int32_t* firsts;
  Entry<T>* entries;
  int64_t rows, source_rows;
  uint32_t count, group;

  static constexpr int kRun = 1024;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t b = item / runs_of(count, kRun);
    const uint32_t first = item % runs_of(count, kRun) * kRun;
    team.each(int(lesser(kRun, count - first)), [&](int own) EXACT_LAMBDA {
      const uint32_t e = first + own;
      const int64_t i = b * count + e, source = sources ? sources[i] : e / group;
      if (places[i] < 0 || places[i] >= rows || source < 0 || source >= source_rows) return;
      entries[i] = {exchange(firsts + b * rows + places[i], e), int32_t(source), weights[i]};
    });
  }
};

template <class T, int Most>
struct AddEntries {
  const int32_t* firsts;
  const Entry<T>* entries;
  const T* dense;
  char* out;
  DType dtype;
  int64_t rows, source_rows, count, columns;

  struct Terms {
    const Entry<T>* entries;
    const T* column;
    int64_t stride;
    int32_t first;

    template <class Sum>
    EXACT_INLINE void add_to(Sum& sum) const {
      for (int e = first; e >= 0; e = entries[e].next)
        sum.add(double(entries[e].weight), double(column[entries[e].source * stride]));
    }
  };

  EXACT_INLINE void operator()(int64_t i) const {
    const int64_t runs = runs_of(columns, Most), row = i / runs, b = row / rows;
    in_lanes<Most>((i - row * runs) * Most, columns, [&](auto lanes, int64_t column) EXACT_LAMBDA {
      const Terms terms{entries + b * count, dense + b * source_rows * columns + column, columns,
                        firsts[row]};
      run<decltype(lanes)::value>(terms, row * columns + column);
    });
  }

  // Float32 products are exact in float64, so only the additions round: see products/estimate.h.
  template <int Count>
  EXACT_INLINE void run(Terms terms, int64_t place) const {
    uint32_t is_open[Count];
    for (uint32_t& own : is_open) own = sizeof(T) == 8;
    if constexpr (sizeof(T) == 4) {
      double sums[Count] = {}, sizes[Count] = {}, depth = 0;
      for (int e = terms.first; e >= 0; ++depth) {
        const Entry<T> entry = terms.entries[e];
        const T* from = terms.column + entry.source * columns;
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          const double term = double(entry.weight) * double(from[c]);
          sums[c] += term, sizes[c] += libm::fabs(term);
        }
        e = entry.next;
      }
      const double share = depth > 1 ? (depth + 2) * 0x1p-52 : 0;
      visit_short_float(dtype, [&](auto stored) EXACT_LAMBDA {
        using Out = decltype(stored);
        EXACT_EACH_LANE
        for (int c = 0; c < Count; ++c) {
          Quick<float> quick = round_interval<Out>(sums[c], share * sizes[c]);
          is_open[c] = (!quick.holds) | !is_finite(sizes[c]);
          reinterpret_cast<Out*>(out)[place + c] = narrow<Out>(quick.value);
        }
      });
    }
    uint32_t open = 0;
    EXACT_UNROLL
    for (int c = 0; c < Count; ++c) open |= is_open[c] << c;
    EXACT_KEEP_LOOP
    for (; open != 0; open >>= 1, ++place, ++terms.column) {
      if (open & 1) store_dot(terms, dtype, out + place * size_of(dtype));
    }
  }
};

template <class Backend>
void scattered_product(const Call& call, Backend& backend) {
  const int64_t batch = call['b'], count = call['e'], rows = call['r'], columns = call['c'];
  const View& out = call.tensors[4];
  require(std::max(count, call['n']) <= INT32_MAX, "at most 2^31 entries and rows are covered");
  require((call['s'] == count || call['s'] == 0) && call.options[0] > 0 &&
              (out.dtype == DType::float64) == (call.dtype == DType::float64),
          "the sources or the result do not fit");
  call.visit_dtype([&](auto stored) {
    using T = decltype(stored);
    int32_t* firsts = call.allocate<int32_t>(batch * rows);
    Entry<T>* entries = call.allocate<Entry<T>>(batch * count);
    each(backend, ClearLists{firsts}, batch * rows, 1);
    const LinkEntries<T> link{call.data<int64_t>(0),
                              call['s'] ? call.data<int64_t>(1) : nullptr,
                              call.data<T>(2),
                              firsts,
                              entries,
                              rows,
                              call['n'],
                              uint32_t(count),
                              uint32_t(call.options[0])};
    backend.teams(link, batch * runs_of(count, link.kRun), {link.kRun, 0, 8 * link.kRun});
    constexpr int kLanes = kOnGpu ? 1 : 16;
    each(backend,
         AddEntries<T, kLanes>{firsts, entries, call.data<T>(3), out.data, out.dtype, rows,
                               call['n'], count, columns},
         batch * rows * runs_of(columns, kLanes), 32 * (1 + count / std::max<int64_t>(rows, 1)));
  });
}

}  // namespace exact::routines
