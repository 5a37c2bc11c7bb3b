#include "overlap.h"

#include <algorithm>
#include <numeric>

namespace exact {
namespace {

// The sums of step * x over its terms, with 0 <= x <= limit in each.
class SumSet {
 public:
  void add(int64_t step, int64_t limit) {
    if (step == 0 || limit == 0) return;
    Term* end = terms_ + count_;
    Term* place = std::find_if(terms_, end, [&](const Term& term) { return term.step <= step; });
    if (place != end && place->step == step) {
      place->limit += limit;
    } else {
      std::move_backward(place, end, end + 1);
      *place = {step, limit, 0, 0};
      ++count_;
    }
  }

  bool has_sum_between(int64_t low, int64_t high) {
    terms_[count_] = {};
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i + 1].reach + terms_[i].step * terms_[i].limit;
      terms_[i].gcd = std::gcd(terms_[i + 1].gcd, terms_[i].step);
    }
    return search(0, low, high);
  }

 private:
  struct Term {
    int64_t step, limit;
    int64_t reach, gcd;  // the largest sum and the common step of this term and the later ones
  };

  bool search(int i, int64_t low, int64_t high) {
    const Term& term = terms_[i];
    if (high < 0 || low > term.reach) return false;
    if (low <= 0 || --steps_left_ < 0) return true;
    if (high / term.gcd * term.gcd < low) return false;
    const int64_t first = std::max<int64_t>(0, low - terms_[i + 1].reach) / term.step;
    for (int64_t x = std::min(term.limit, high / term.step); x >= first; --x) {
      if (search(i + 1, low - x * term.step, high - x * term.step)) return true;
    }
    return false;
  }

  Term terms_[2 * kMaxRank + 1];  // largest step first
  int count_ = 0;
  int steps_left_ = 1 << 20;
};

bool is_row_major(const View& view) {
  int64_t stride = 1;
  for (int d = view.rank - 1; d >= 0; stride *= view.sizes[d--]) {
    if (view.strides[d] != stride) return false;
  }
  return true;
}

bool ends_before(const View& first, const View& second) {
  return intptr_t(first.data) + first.extent() * size_of(first.dtype) <= intptr_t(second.data);
}

bool is_same_view(const View& out, const View& input) {
  if (out.data != input.data || size_of(out.dtype) != size_of(input.dtype)) return false;
  for (int d = 0; d < out.rank; ++d) {
    if (out.stride_in(out.rank, d) != input.stride_in(out.rank, d)) return false;
  }
  return true;
}

}  // namespace

// Two indices first differ in some dimension d, by 1 to size - 1. The later dimensions, which may
// differ either way, then have to cancel that.
bool overlaps_itself(const View& view) {
  if (is_row_major(view)) return false;
  for (int d = 0; d < view.rank; ++d) {
    if (view.sizes[d] == 1) continue;
    SumSet sums;
    sums.add(view.strides[d], view.sizes[d] - 2);
    int64_t target = -view.strides[d];
    for (int later = d + 1; later < view.rank; ++later) {
      sums.add(view.strides[later], 2 * (view.sizes[later] - 1));
      target += view.strides[later] * (view.sizes[later] - 1);
    }
    if (sums.has_sum_between(target, target)) return true;
  }
  return false;
}

// The views overlap if an element of `out` starts less than one element away from an element of the
// input. With the input's indices counted from its last element, that is a bound on a sum of
// non-negative terms.
bool overlaps_partly(const View& out, const View& input) {
  if (ends_before(out, input) || ends_before(input, out) || is_same_view(out, input)) return false;
  SumSet sums;
  for (const View* view : {&out, &input}) {
    for (int d = 0; d < view->rank; ++d) {
      sums.add(view->strides[d] * size_of(view->dtype), view->sizes[d] - 1);
    }
  }
  const int64_t distance = intptr_t(input.data) - intptr_t(out.data);
  const int64_t last = distance + (input.extent() - 1) * size_of(input.dtype);
  return sums.has_sum_between(last - size_of(out.dtype) + 1, last + size_of(input.dtype) - 1);
}

}  // namespace exact
