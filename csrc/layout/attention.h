// A call of attention's fused kernels, forward or backward.
#pragma once

#include "products.h"

namespace exact {

// A matrix for each head of each sequence in the batch. Its lines are tokens.
struct Heads {
  Matrix first;
  int64_t batch_stride = 0, head_stride = 0;  // in elements
  int32_t group = 1;                          // the query heads that share one of these
  int32_t lines = 0, size = 0;
  int32_t alignment = 0;  // in bytes, of lines whose elements are adjacent; else 0

  EXACT_INLINE Matrix of(uint32_t batch, uint32_t query_head) const {
    Matrix own = first;
    own.data += (batch * batch_stride + query_head / group * head_stride) * own.element_bytes;
    return own;
  }
};

// A weight stays if its random word, read as offset binary, is below `kept`.
struct Dropout {
  uint64_t kept = uint64_t(1) << 32;
  int64_t seed = 0;
  float share = 1;  // what the backward pass divides by

  EXACT_INLINE bool is_on() const { return kept >> 32 == 0 || share != 1; }
};

struct Attention {
  Heads queries, keys, values;
  Heads mask;  // may have no data; a line has a query's keys
  int32_t batch, heads;
  float scale;
  bool is_causal;
  Dropout dropout;

  EXACT_INLINE int keys_seen_by(int query) const {
    return is_causal && query < keys.lines ? query + 1 : keys.lines;
  }

  // -inf for a key that the mask hides.
  static EXACT_INLINE float added_to_score(const Matrix& mask, int query, int key) {
    if (mask.dtype == DType::boolean) return *mask.at(query, key) ? 0 : -INFINITY;
    return mask.read(query, key);
  }
};

// Of one query's softmax. The total is 1 if no key takes part.
struct alignas(8) TopAndTotal {
  float top, total;
};

struct AttentionPlan {
  Attention call;
  Heads gradient, result;  // these have data in the backward pass

  // The products that end each pass, for every query head. Those without data are not wanted.
  Heads weighted_values, of_queries, of_keys, of_values;
  TopAndTotal* statistics;  // by sequence, head and query

  int64_t most_scores;  // to hold at a time, roughly
  std::function<char*(int64_t bytes)> scratch;

  bool is_backward() const { return gradient.first.data != nullptr; }
};

}  // namespace exact
