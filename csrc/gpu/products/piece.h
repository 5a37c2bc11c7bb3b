// A few terms of a few neighbouring lines of a factor, as one thread loads them. Four neighbouring
// threads take turns along the terms, so loads are coalesced whichever way the lines lie.
#pragma once

#include "../../layout/products.h"
#include "../team.h"

namespace exact::gpu {

// The thread has `Groups` runs of `Terms` terms, 4 Terms apart. What lies outside the factor is 0.
template <class T, bool IsAlongMemory, int Lines, int Terms, int Groups = 1>
class Piece {
 public:
  static constexpr int kTerms = Groups * Terms, kTermsOfQuad = 4 * kTerms;

  // `first` is its first element, and the counts are of the lines and terms from there on.
  EXACT_INLINE void load(const Matrix& matrix, int alignment, const char* first, int lines,
                         int64_t terms) {
    const T* from = reinterpret_cast<const T*>(first);
    if (__builtin_expect(alignment >= int(alignof(Vector)) && lines >= Lines &&
                             terms >= (4 * Groups - 3) * Terms,
                         1)) {
      each_vector([&](int group, int outer) EXACT_LAMBDA {
        const int64_t offset = IsAlongMemory ? outer * matrix.line_stride + 4 * Terms * group
                                             : (4 * Terms * group + outer) * matrix.step_stride;
        vectors_[group][outer] = load_aligned<kInner>(from + offset);
      });
      return;
    }
    // Opaque, or the caller's loop would keep all these addresses in registers.
    const int64_t line_stride = opaque(matrix.line_stride),
                  step_stride = opaque(matrix.step_stride);
    lines = opaque(lines);
    const int count = terms < kTermsOfQuad ? int(terms) : kTermsOfQuad;
    each_vector([&](int group, int outer) EXACT_LAMBDA {
      EXACT_UNROLL
      for (int inner = 0; inner < kInner; ++inner) {
        const int line = IsAlongMemory ? outer : inner;
        const int term = 4 * Terms * group + (IsAlongMemory ? inner : outer);
        const bool is_inside = line < lines && term < count;
        vectors_[group][outer].set(inner,
                                   is_inside ? from[line * line_stride + term * step_stride] : T{});
      }
    });
  }

  EXACT_INLINE float at(int line, int term) const {
    const auto& own = vectors_[term / Terms];
    return IsAlongMemory ? own[line].widened(term % Terms) : own[term % Terms].widened(line);
  }

 private:
  static constexpr int kOuter = IsAlongMemory ? Lines : Terms;
  static constexpr int kInner = IsAlongMemory ? Terms : Lines;
  using Vector = Pack<T, kInner>;

  template <class Visitor>
  static EXACT_INLINE void each_vector(Visitor visit) {
    EXACT_UNROLL
    for (int outer = 0; outer < kOuter; ++outer) {
      EXACT_UNROLL
      for (int group = 0; group < Groups; ++group) visit(group, outer);
    }
  }

  Vector vectors_[Groups][kOuter];
};

// Of the values that four neighbouring threads have for four lines, thread i gets the merge for
// line i.
template <class Block, class Value>
EXACT_INLINE Value merge_in_quad(Block block, Value (&lines)[4]) {
  const uint32_t c = block.thread() % 4;
  const auto trade = [&](int bit, Value low, Value high) EXACT_LAMBDA {
    Value kept = c >> bit & 1 ? high : low, other = c >> bit & 1 ? low : high;
    uint32_t words[sizeof(Value) / 4];
    memcpy(words, &other, sizeof(Value));
    block.exchange(words, bit);
    memcpy(static_cast<void*>(&other), words, sizeof(Value));
    kept.merge(other);
    return kept;
  };
  const Value low = trade(0, lines[0], lines[1]), high = trade(0, lines[2], lines[3]);
  return trade(1, low, high);
}

template <class T, bool IsAlongMemory>
struct Layout {
  using Stored = T;
  static constexpr bool kIsAlongMemory = IsAlongMemory;
};

// Calls visit(Layout{}).
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
EXACT_INLINE void visit_layout(const Matrix& matrix, Visitor visit) {
  if (matrix.is_along_memory()) {
    if (matrix.dtype == DType::float32) return visit(Layout<float, true>{});
    if (matrix.dtype == DType::float16) return visit(Layout<Half, true>{});
    return visit(Layout<BFloat16, true>{});
  }
  if (matrix.dtype == DType::float32) return visit(Layout<float, false>{});
  if (matrix.dtype == DType::float16) return visit(Layout<Half, false>{});
  visit(Layout<BFloat16, false>{});
}

}  // namespace exact::gpu
