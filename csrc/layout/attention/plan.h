// A call of attention: in either arithmetic, forward or backward, on dense tensors or on pages.
#pragma once

#include "../../math/random.h"
#include "../products.h"

namespace exact {

// A matrix for each head of each sequence in the batch, or of each page. Its lines are tokens.
struct Heads {
  Matrix first;
  int64_t batch_stride = 0, head_stride = 0;  // in elements
  int32_t group = 1;                          // the query heads that share one of these
  int32_t lines = 0, size = 0;
  int32_t alignment = 0;  // in bytes, of lines whose elements are adjacent; else 0

  EXACT_INLINE explicit operator bool() const { return first.data != nullptr; }

  EXACT_INLINE Matrix of(uint32_t batch, uint32_t query_head) const {
    Matrix own = first;
    own.data += (batch * batch_stride + query_head / group * head_stride) * own.element_bytes;
    return own;
  }
};

struct Sequence {
  int32_t index;
  int32_t first_query;  // its line among the queries and the results
  int32_t queries, keys;
  int32_t shift;  // the position of its first query among its keys
};

// The lines of one head of one sequence.
struct Tokens {
  char* data;
  int64_t line_bytes;
  const int32_t* table = nullptr;  // if they lie in pages
  int64_t table_stride = 0, page_bytes = 0;
  uint32_t page_size = 0, last_page = 0;

  // Always within the cache, whatever the table says.
  EXACT_INLINE char* operator[](uint32_t token) const {
    if (!table) return data + token * line_bytes;
    const bool is_power_of_two = (page_size & (page_size - 1)) == 0;
    const uint32_t entry =
        is_power_of_two ? token >> (63 - leading_zeros(page_size)) : token / page_size;
    const uint32_t page = table[entry * table_stride];
    return data + (page < last_page ? page : last_page) * page_bytes +
           (token - entry * page_size) * line_bytes;
  }
};

struct Pages {
  const int32_t *query_starts = nullptr, *key_lengths = nullptr, *table = nullptr;
  int64_t start_stride = 0, length_stride = 0, row_stride = 0, entry_stride = 0;
  int32_t size = 0, count = 0;  // the tokens of a page, and the pages of the cache

  EXACT_INLINE explicit operator bool() const { return query_starts != nullptr; }
  EXACT_INLINE int32_t start(int sequence) const { return query_starts[sequence * start_stride]; }
};

// A weight stays if its random word, read as offset binary, is below `kept`.
struct Dropout {
  uint64_t kept = uint64_t(1) << 32;
  int64_t seed = 0;
  float share = 1;        // what the results are divided by
  int64_t first_row = 0;  // among the queries of all heads of the whole batch

  EXACT_INLINE bool is_on() const { return kept >> 32 == 0 || share != 1; }

  // A bit for this key and one for the next, for an even key. Each query has 2^31 words of the
  // stream, so that keys added at the end move none.
  EXACT_INLINE uint32_t drops_of_pair(int64_t row, int key) const {
    const uint64_t index = uint64_t(first_row + row) << 31 | uint32_t(key) / 2;
    const uint64_t words = Philox<int64_t>::quick(index, seed).value ^ 0x8000000080000000;
    return uint32_t(uint32_t(words) >= kept) | uint32_t(words >> 32 >= kept) << 1;
  }
  EXACT_INLINE bool drops(int64_t row, int key) const {
    return drops_of_pair(row, key) >> key % 2 & 1;
  }
};

// With pages, `queries.lines` counts those of all sequences, and `keys.lines` is the most that the
// table has room for.
struct Attention {
  static constexpr int32_t kMostLines = 1 << 30;
  // Of the GPUs' kernels for decoding, and so with pages.
  static constexpr int32_t kLargestHeadOfRows = 1024;

  Heads queries, keys, values;
  Heads mask;  // may have no data; a line has a query's keys
  int32_t batch, heads;
  float scale;
  bool is_causal;
  int32_t shift = 0, window = kMostLines;  // of a causal call
  Pages pages;
  Dropout dropout;

  bool has_keys() const { return batch != 0 && keys.lines != 0; }

  // One whose lengths make no sense has no queries.
  EXACT_INLINE Sequence sequence(int index) const {
    if (!pages) return {index, 0, queries.lines, keys.lines, shift};
    const int32_t first = pages.start(index), end = pages.start(index + 1);
    const int32_t length = pages.key_lengths[index * pages.length_stride];
    const bool is_sound = 0 <= first && first <= end && end <= queries.lines &&
                          end - first <= length && length <= keys.lines;
    return is_sound ? Sequence{index, first, end - first, length, length - (end - first)}
                    : Sequence{index, -1, 0, 0, 0};
  }

  // Apart from the mask, both of these say that some query sees some key.
  EXACT_INLINE Range keys_seen_by(const Sequence& own, Range some_queries) const {
    some_queries = some_queries.within({0, own.queries});
    if (some_queries.count == 0) return {0, 0};
    if (!is_causal) return {0, own.keys};
    const int first = some_queries.first + own.shift;
    return Range::between(first + 1 - window, first + some_queries.count).within({0, own.keys});
  }
  EXACT_INLINE Range queries_that_see(const Sequence& own, Range some_keys) const {
    some_keys = some_keys.within({0, own.keys});
    if (some_keys.count == 0) return {0, 0};
    if (!is_causal) return {0, own.queries};
    const int end = some_keys.end() - own.shift - 1;
    return Range::between(larger_of(some_keys.first - own.shift, 0),
                          int(lesser(int64_t(end) + window, own.queries)));
  }

  // For the queries, or what is shaped like them.
  EXACT_INLINE Tokens queries_of(const Heads& all, const Sequence& own, int head) const {
    const Matrix matrix = all.of(own.index, head);
    return {matrix.at(own.first_query, 0), matrix.line_stride * matrix.element_bytes};
  }

  // For the keys or the values.
  EXACT_INLINE Tokens keys_of(const Heads& all, const Sequence& own, int head) const {
    const Matrix matrix = all.of(pages ? 0 : own.index, head);
    const int64_t bytes = matrix.element_bytes;
    if (!pages) return {matrix.data, matrix.line_stride * bytes};
    return {matrix.data,
            matrix.line_stride * bytes,
            pages.table + own.index * pages.row_stride,
            pages.entry_stride,
            all.batch_stride * bytes,
            uint32_t(pages.size),
            uint32_t(pages.count - 1)};
  }

  EXACT_INLINE int64_t row_of(int sequence, int head, int query) const {
    return (int64_t(sequence) * heads + head) * queries.lines + query;
  }

  // -inf for a key that the mask hides.
  static EXACT_INLINE float added_to_score(const Matrix& mask, int query, int key) {
    if (mask.dtype == DType::boolean) return *mask.at(query, key) ? 0 : -INFINITY;
    return mask.read(query, key);
  }

  // The same, with what else hides a key.
  EXACT_INLINE float added_to_score(const Sequence& own, int head, int query, int key) const {
    if (!keys_seen_by(own, {query, 1}).has(key)) return -INFINITY;
    return mask ? added_to_score(mask.of(own.index, head), query, key) : 0;
  }
};

struct AttentionPlan {
  Attention call;
  bool is_fast = false;
  Heads result;    // an input of the backward pass
  Heads gradient;  // has data in the backward pass

  // For each query head. Those without data are not wanted. The last is float32.
  Heads of_queries, of_keys, of_values, of_scores;

  // Tests set these. 0 and -1 leave them to the back end.
  int64_t most_scores = 0;   // to hold at a time, roughly
  int32_t few_queries = -1;  // up to which the kernels for decoding run

  // Memory on the operands' device, which the call may use until its kernels have run.
  std::function<char*(int64_t bytes)> scratch;

  bool is_backward() const { return bool(gradient); }

  template <class T>
  T* allocate(int64_t count) const {
    return reinterpret_cast<T*>(scratch(count * sizeof(T)));
  }
};

// Memory that later kernels of the same stream use again.
class Reused {
 public:
  explicit Reused(const AttentionPlan& plan) : plan_(plan) {}

  char* with_room(int64_t bytes) {
    if (bytes > bytes_) data_ = plan_.scratch(bytes_ = std::max(bytes, bytes_ + bytes_ / 2));
    return data_;
  }

 private:
  const AttentionPlan& plan_;
  char* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace exact
