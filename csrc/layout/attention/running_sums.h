// The gradients of one head's keys and values, estimated over its blocks of queries.
//
// In 16 bits the estimates settle all but about one result in ten million. So the second pass gets
// strips in which only the keys with such a result are seen, and the others are stored after it.
#pragma once

#include "steps.h"
#include "visibility.h"

namespace exact {

// The first are the keys' and the second the values'. Those without a size are not wanted.
struct Estimates {
  Bounded* sums[2];
  int32_t sizes[2];
  DType dtype;
  float scale;

  // A key's columns come first, and then its value's.
  EXACT_INLINE int columns() const { return sizes[0] + sizes[1]; }
  EXACT_INLINE Bounded& at(int64_t key, int column) const {
    return column < sizes[0] ? sums[0][key * sizes[0] + column]
                             : sums[1][key * sizes[1] + column - sizes[0]];
  }

  // A key's gradient is rounded to float32 and then scaled, and a value's straight to its dtype.
  EXACT_INLINE Quick<float> rounded(int64_t key, int column) const {
    const Bounded sum = at(key, column);
    const auto round_for = [&](auto stored) EXACT_LAMBDA {
      using T = decltype(stored);
      if (column >= sizes[0]) return sum.rounded<T>(true);
      const Quick<float> wide = sum.rounded<float>(true);
      return Quick<float>{wide.value, wide.holds || sum.is_settled_for<T>(scale)};
    };
    return dtype == DType::float16 ? round_for(Half{}) : round_for(BFloat16{});
  }
};

struct ClearEstimates {
  Estimates all;
  int32_t side;
  int32_t* is_in_doubt;

  EXACT_INLINE void operator()(int64_t key, int column) const {
    all.at(key, column) = {0, 0};
    if (column == 0 && key % side == 0) is_in_doubt[key / side] = false;
  }
};

struct AddEstimates {
  Estimates all, parts;

  EXACT_INLINE void operator()(int64_t key, int column) const {
    Bounded& sum = all.at(key, column);
    const Bounded part = parts.at(key, column);
    sum = Bounded{sum.value, sum.error + part.error}.plus(part.value);
  }
};

struct FindDoubts {
  Estimates all;
  int32_t side;
  volatile int32_t* is_in_doubt;

  EXACT_INLINE void operator()(int64_t key, int column) const {
    if (!all.rounded(key, column).holds) is_in_doubt[key / side] = true;
  }
};

struct KeepDoubts {
  Attention call;
  const Range* seeing;  // null if all queries are
  const int32_t* is_in_doubt;
  Range* kept;

  EXACT_INLINE void operator()(int64_t, int strip) const {
    kept[strip] = !is_in_doubt[strip] ? Range{0, 0}
                  : seeing            ? seeing[strip]
                                      : Range{0, call.queries.lines};
  }
};

struct StoreEstimates {
  Estimates all;
  int32_t side;
  const int32_t* is_in_doubt;
  Matrix outs[2];

  EXACT_INLINE void operator()(int64_t key, int column) const {
    if (is_in_doubt[key / side]) return;
    const bool is_value = column >= all.sizes[0];
    store_float(outs[is_value], key, column - is_value * all.sizes[0],
                all.rounded(key, column).value);
  }
};

template <class Backend>
class RunningSums {
 public:
  // `of_keys` is float32, and has yet to be scaled.
  RunningSums(const AttentionPlan& plan, Backend& backend, const Heads& of_keys, int side)
      : call_(plan.call), backend_(backend), outs_{of_keys, plan.of_values}, side_(side) {
    const int64_t keys = call_.keys.lines, across = runs_in(keys, side);
    for (Estimates* own : {&all_, &parts_}) {
      *own = {{}, {outs_[0].size, outs_[1].size}, plan.result.first.dtype, call_.scale};
      own->sums[0] = plan.allocate<Bounded>(keys * own->columns());
      own->sums[1] = own->sums[0] + keys * own->sizes[0];
    }
    is_in_doubt_ = plan.allocate<int32_t>(across);
    ranges_ = plan.allocate<Range>(across + runs_in(call_.queries.lines, side));
  }

  void clear() {
    backend_.each(ClearEstimates{all_, side_, is_in_doubt_}, call_.keys.lines, all_.columns());
  }

  // Where a block's products go, unrounded.
  Heads parts(int which) const {
    if (!outs_[which]) return {};
    const int size = parts_.sizes[which];
    return {
        {reinterpret_cast<char*>(parts_.sums[which]), DType::float64, sizeof(Bounded), size, 1}};
  }

  void add_parts(Range keys) {
    backend_.each(AddEstimates{all_, parts_}, keys.count, all_.columns());
  }

  Strips strips_in_doubt(const Strips& all, const ScoreBlock& block) {
    backend_.each(FindDoubts{all_, side_, is_in_doubt_}, call_.keys.lines, all_.columns());
    const int64_t mask = all.visibility.mask_of(block.sequences.first, block.heads.first);
    Strips own = all;
    own.visibility = {}, own.of_keys = ranges_, own.of_queries = ranges_ + all.across;
    const Range* seeing = all.of_keys ? all.of_keys + mask * all.across : nullptr;
    backend_.each(KeepDoubts{call_, seeing, is_in_doubt_, own.of_keys}, 1, own.across);
    backend_.each(Strips::FindKeys<>{call_, own}, 1, own.down);
    return own;
  }

  void store_the_others(const ScoreBlock& block) {
    const auto out = [&](int which) {
      return outs_[which].of(block.sequences.first, block.heads.first);
    };
    backend_.each(StoreEstimates{all_, side_, is_in_doubt_, {out(0), out(1)}}, call_.keys.lines,
                  all_.columns());
  }

 private:
  const Attention& call_;
  Backend& backend_;
  const Heads outs_[2];
  const int32_t side_;
  Estimates all_, parts_;
  int32_t* is_in_doubt_;  // for each strip of keys
  Range* ranges_;
};

}  // namespace exact
