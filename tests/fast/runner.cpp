// The CPU's fast product as a program, for the tests that build it for another CPU or with a bug.
//
// usage: runner ROWS TERMS COLUMNS < a, then the transpose of b > results as float32
//        runner UNIT               probes an imagined matrix unit twice, and prints the verdicts
#include <cmath>
#include <cstdio>
#include <iostream>

#include "cpu/fast_products.h"
#include "layout/fast_probe.h"

using namespace exact;

void exact::warn(const std::string& message) { std::cout << message << "\n"; }

namespace {

double cut_to(int bits, double x, double by) {
  const double step = by == 0 ? 1 : std::ldexp(1, std::ilogb(by) + 1 - bits);
  return std::trunc(x / step) * step;
}

// It adds 16 products at a time to the sum.
double dot_on(const std::string& unit, const BFloat16* a, const BFloat16* b) {
  double sum = 0;
  for (int first = 0; first < fast::kSegment; first += 16) {
    double products[16], largest = 0;
    for (int k = 0; k < 16; ++k) {
      products[k] = double(widen(a[first + k])) * widen(b[first + k]);
      largest = std::max(largest, std::fabs(products[k]));
    }
    for (double product : products)
      sum += cut_to(unit == "narrow adder" ? 23 : 24, product, largest);
    const bool is_short = unit == "23 bits" || (unit == "23 bits if negative" && sum < 0);
    sum = cut_to(is_short ? 23 : 24, sum, sum);
  }
  return sum;
}

void probe(const char* unit) {
  for (int i = 0; i < 2; ++i) {
    std::cout << passes_probe(unit, 0, [&](FastProbe& own) {
      for (int row = 0; row < own.kRows; ++row) {
        for (int column = 0; column < own.kColumns; ++column) {
          const double p = dot_on(unit, own.memory.a[row], own.memory.b[column]);
          own.memory.sums[row][column] = std::llrint(p / 4);
        }
      }
    }) << "\n";
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count == 2) return probe(arguments[1]), 0;
  const int64_t rows = std::stoll(arguments[1]), terms = std::stoll(arguments[2]),
                columns = std::stoll(arguments[3]);
  std::vector<BFloat16> factors((rows + columns) * terms);
  std::vector<float> out(rows * columns);
  if (std::fread(factors.data(), 2 * factors.size(), 1, stdin) != 1) return 1;
  FastPlan plan;
  Product& product = plan.first;
  product.a = product.b = {reinterpret_cast<char*>(factors.data()), DType::bfloat16, 2, terms, 1};
  product.b.data = product.a.at(rows, 0);
  product.out = {reinterpret_cast<char*>(out.data()), DType::float32, 4, columns, 1};
  product.rows = rows, product.terms = terms, product.columns = columns;
  cpu::run_fast_products(plan, nullptr, 1);
  return std::fwrite(out.data(), sizeof(float) * out.size(), 1, stdout) != 1;
}
