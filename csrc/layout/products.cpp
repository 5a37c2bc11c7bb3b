#include "products.h"

#include <algorithm>

namespace exact {
namespace {

// Up to here a product is bound by reading its larger operand.
constexpr int64_t kFewLines = 40;

// Joins `outer` to `inner` if it goes on where that ends.
bool join(BatchLoop& inner, const BatchLoop& outer) {
  if (inner.size == 1) return inner = outer, true;
  const bool continues = outer.a == inner.a * inner.size && outer.b == inner.b * inner.size &&
                         outer.bias == inner.bias * inner.size &&
                         outer.out == inner.out * inner.size;
  if (continues) inner.size *= outer.size;
  return continues;
}

void join_to_rows(Product& product, std::vector<BatchLoop>& batch) {
  BatchLoop rows{product.rows, product.a.line_stride, 0, product.bias.line_stride,
                 product.out.line_stride};
  std::vector<BatchLoop> others;
  for (const BatchLoop& loop : batch) {
    if (loop.size == 1 || (loop.b == 0 && join(rows, loop))) continue;
    if (others.empty() || !join(others.back(), loop)) others.push_back(loop);
  }
  batch = std::move(others);
  product.rows = rows.size, product.a.line_stride = rows.a;
  product.bias.line_stride = rows.bias, product.out.line_stride = rows.out;
}

}  // namespace

void Product::transpose() {
  std::swap(a, b), std::swap(rows, columns), std::swap(hiding.in_a, hiding.in_b);
  for (Matrix* own : {&bias, &out}) std::swap(own->line_stride, own->step_stride);
}

int64_t ProductPlan::batch_size() const {
  int64_t count = 1;
  for (const BatchLoop& loop : batch) count *= loop.size;
  return count;
}

Product ProductPlan::operator[](int64_t index) const {
  Product product = first;
  for (const BatchLoop& loop : batch) product.advance(loop, index % loop.size), index /= loop.size;
  return product;
}

void ProductPlan::simplify() {
  const auto transpose = [&] {
    first.transpose();
    for (BatchLoop& loop : batch) std::swap(loop.a, loop.b);
  };
  for (int side = 0; side < 2; ++side) join_to_rows(first, batch), transpose();
  const bool has_few = std::min(first.rows, first.columns) <= kFewLines;
  if (has_few ? first.columns < first.rows : !first.out.is_along_memory()) transpose();
}

}  // namespace exact
