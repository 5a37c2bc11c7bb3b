// The source rows of index_add, sorted into a run for each row of the result.
#pragma once

#include <numeric>
#include <stdexcept>
#include <string>

#include "../lines.h"

namespace exact::cpu {

class RunsOfIndex {
 public:
  explicit RunsOfIndex(const LinePlan& plan) : rows_(plan.rows) {
    const int64_t count = plan.along.count();
    starts_ = reinterpret_cast<int64_t*>(plan.scratch((rows_ + 1 + count) * sizeof(int64_t)));
    order_ = starts_ + rows_ + 1;
    std::fill_n(starts_, rows_ + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++starts_[row_of(plan.index, i)];
    std::partial_sum(starts_, starts_ + rows_ + 1, starts_);
    for (int64_t i = count - 1; i >= 0; --i) order_[--starts_[row_of(plan.index, i)]] = i;
  }

  int64_t length(int64_t row) const { return starts_[row + 1] - starts_[row]; }
  const int64_t* order(int64_t row) const { return order_ + starts_[row]; }

  // The first row that starts at or after this step, where each row and each term is a step.
  int64_t row_at(int64_t step) const {
    const auto is_before = [&](const int64_t& start) { return start + (&start - starts_) < step; };
    return std::partition_point(starts_, starts_ + rows_, is_before) - starts_;
  }

 private:
  int64_t row_of(const View& index, int64_t i) const {
    const int64_t offset = i * index.strides[0];
    const int64_t row = index.dtype == DType::int64
                            ? reinterpret_cast<const int64_t*>(index.data)[offset]
                            : reinterpret_cast<const int32_t*>(index.data)[offset];
    if (uint64_t(row) < uint64_t(rows_)) return row;
    throw std::runtime_error("index " + std::to_string(row) +
                             " is out of range for a dimension of size " + std::to_string(rows_));
  }

  int64_t rows_;
  int64_t *starts_, *order_;
};

}  // namespace exact::cpu
