// The one converting path: any type and strides to and from a dense buffer.

namespace {

#include "chunk.inc"

template <class From, class C>
EXACT_INLINE void convert_row(const From* from, C* to, int64_t count) {
  int64_t i = 0;
  if constexpr (std::is_same_v<From, Half> && std::is_same_v<C, float>) {
    for (; i + kChunk <= count; i += kChunk) widen_chunk<kChunk>(from + i, to + i);
  }
  for (; i < count; ++i) to[i] = C(widen(from[i]));
}

template <class From, class C>
void gather(const Patch& patch, void* buffer) {
  const auto [data, columns, rows, column_stride, row_stride] = patch;
  const From* __restrict from = reinterpret_cast<const From*>(data);
  C* __restrict to = static_cast<C*>(buffer);
  if (column_stride == 1 && columns > 8) {
    for (int64_t r = 0; r < rows; ++r)
      convert_row(from + r * row_stride, to + r * columns, columns);
  } else if (column_stride == 0 && columns > 8) {
    for (int64_t r = 0; r < rows; ++r) {
      const C value = C(widen(from[r * row_stride]));
      for (int64_t c = 0; c < columns; ++c) to[r * columns + c] = value;
    }
  } else if (rows > 1 && (columns <= 8 || row_stride < column_stride)) {
    // Short rows or a transposed source: the longer or closer run goes down the columns.
    for (int64_t c = 0; c < columns; ++c) {
      if (row_stride == 1) prefetch(from + (c + kPrefetchColumns) * column_stride, rows);
      for (int64_t r = 0; r < rows; ++r) {
        to[r * columns + c] = C(widen(from[r * row_stride + c * column_stride]));
      }
    }
  } else {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        to[r * columns + c] = C(widen(from[r * row_stride + c * column_stride]));
      }
    }
  }
}

template <class Result, class Out>
void scatter(const void* buffer, const Patch& patch) {
  const auto [data, columns, rows, column_stride, row_stride] = patch;
  const Result* __restrict from = static_cast<const Result*>(buffer);
  Out* __restrict to = reinterpret_cast<Out*>(data);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      const Result result = from[r * columns + c];
      if constexpr (std::is_same_v<Result, Out>) {
        to[r * row_stride + c * column_stride] = result;
      } else {
        to[r * row_stride + c * column_stride] = cast<Out>(result);
      }
    }
  }
}

template <class C>
bool has_zero(const void* values, int64_t count) {
  C found = 0;
  if constexpr (std::is_integral_v<C>) {
    for (int64_t i = 0; i < count; ++i) found |= static_cast<const C*>(values)[i] == 0;
  }
  return found != 0;
}

}  // namespace

Staging find_staging(const Plan& plan, const Kernel& kernel) {
  Staging staging{};
  staging.finish_streaming = finish_streaming;
  for (int k = 0; k < plan.arity; ++k) {
    visit_dtype(kernel.compute[k], [&](auto compute) {
      using C = decltype(compute);
      if constexpr (kIsResultType<C> && !kIs16Bit<C>) {
        if (k == 1) staging.has_zero = has_zero<C>;
        visit_dtype(plan.input(k).dtype, [&](auto from) {
          if constexpr (kCastExists<decltype(from), C>)
            staging.gather[k] = gather<decltype(from), C>;
        });
      }
    });
  }
  visit_dtype(plan.result, [&](auto result) {
    visit_dtype(plan.out().dtype, [&](auto out) {
      using R = decltype(result);
      using Out = decltype(out);
      if constexpr (kIsResultType<R> && kIsResultType<Out> && kCastExists<R, Out>)
        staging.scatter = scatter<R, Out>;
    });
  });
  return staging;
}
