// Redoes one result of a product.

// Calls add(a's floats, b's floats, count) for runs that make up the result's terms.
template <class Add>
EXACT_INLINE void walk_terms(const Product& product, Gather gather, int row, int column, Add add) {
  alignas(kCacheLine) float buffers[2][kRun];
  for (int64_t first = 0; first < product.terms; first += kRun) {
    const int count = std::min<int64_t>(kRun, product.terms - first);
    const auto read = [&](const Matrix& own, int line, float* buffer) {
      return read_run({own.at(line, first), own.dtype, own.step_stride}, count, buffer);
    };
    if (gather.lines) gather_run(product.a, gather, row, first, true, count, buffers[0]);
    add(gather.lines ? buffers[0] : read(product.a, row, buffers[0]),
        read(product.b, column, buffers[1]), count);
  }
}

inline __attribute__((noinline)) void repair(const Product& product, Gather gather, int row,
                                             int column) {
  constexpr int kLanes = 16;
  const Hiding hiding = product.hiding;
  const double bias = product.bias.data ? product.bias.read(row, column) : 0;
  char* to = product.out.at(row, column);

  Estimate estimate{bias};
  double highs[kLanes] = {}, lows[kLanes] = {}, errors[kLanes] = {};
  walk_terms(product, gather, row, column, [&](const float* a, const float* b, int count) {
    int i = 0;
    for (; i + kLanes <= count; i += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        Estimate own{highs[lane], lows[lane], errors[lane]};
        own.add(hiding.term(a[i + lane], b[i + lane]));
        highs[lane] = own.high, lows[lane] = own.low, errors[lane] = own.error;
      }
    }
    for (; i < count; ++i) estimate.add(hiding.term(a[i], b[i]));
  });
  for (int lane = 0; lane < kLanes; ++lane) estimate.merge({highs[lane], lows[lane], errors[lane]});
  if (store_if_settled<float>(estimate, 1, product.out.dtype, to)) return;

  ExactProductSum sum;
  sum.add(bias);
  walk_terms(product, gather, row, column, [&](const float* a, const float* b, int count) {
    for (int i = 0; i < count; ++i) sum.add(hiding.term(a[i], b[i]));
  });
  store_exact(sum, 1, product.out.dtype, to);
}
