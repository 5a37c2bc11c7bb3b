// Prints the path that a product takes on a card, and the model's microseconds for it.
//
// usage: path_chooser ROWS TERMS COLUMNS BYTES, and then the arguments of CardRates::of_nvidia or
// of_intel
#include <cstdio>
#include <string>

#include "gpu/products/paths.h"

using namespace exact;

int main(int count, char** arguments) {
  const auto number = [&](int i) { return std::stod(arguments[i]); };
  const int64_t rows = number(1), terms = number(2), columns = number(3), bytes = number(4);
  const auto matrix = [&](int64_t length) {
    return Matrix{nullptr, bytes == 4 ? DType::float32 : DType::bfloat16, bytes, length, 1};
  };
  const gpu::ProductJob job(
      {matrix(terms), matrix(terms), {}, matrix(columns), rows, columns, terms, {}}, nullptr, 0);
  const auto card =
      count == 7 ? gpu::CardRates::of_intel(number(5), number(6))
                 : gpu::CardRates::of_nvidia(number(5), number(6), number(7), number(8), number(9));
  const char* names[] = {"tiles", "single_rows", "few_rows", "int8"};
  const int path = int(gpu::choose_path(job, card));
  std::printf("%s %.0f\n", names[path], gpu::times_of_paths(job, card)[path] / 1000);
}
