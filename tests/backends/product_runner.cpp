// The CPU's products as a program, for the tests that build them for another CPU or with a bug.
//
// usage: product_runner ROWS TERMS COLUMNS < a, then the transpose of b > results; all float32
#include <cstdio>
#include <string>

#include "cpu/products.h"

using namespace exact;

int main(int, char** arguments) {
  const int64_t rows = std::stoll(arguments[1]), terms = std::stoll(arguments[2]),
                columns = std::stoll(arguments[3]);
  std::vector<float> factors((rows + columns) * terms), out(rows * columns);
  if (std::fread(factors.data(), sizeof(float) * factors.size(), 1, stdin) != 1) return 1;
  const auto matrix = [](float* data, int64_t length) {
    return Matrix{reinterpret_cast<char*>(data), DType::float32, sizeof(float), length, 1};
  };
  ProductPlan plan;
  Product& product = plan.first;
  product.a = matrix(factors.data(), terms), product.b = matrix(&factors[rows * terms], terms);
  product.out = matrix(out.data(), columns);
  product.rows = rows, product.terms = terms, product.columns = columns;
  cpu::run_products(plan, nullptr, 1);
  return std::fwrite(out.data(), sizeof(float) * out.size(), 1, stdout) != 1;
}
