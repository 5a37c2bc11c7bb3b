// Tries exp_in_float32 on every operand that is not positive. Prints how many results are wrong,
// and the share of those between -16 and -1 that it leaves open.
#include <cstdio>

#include "math/rows/exp.h"

int main() {
  long wrong = 0, usual = 0, open = 0;
  for (uint32_t bits = 0x80000000; bits != 0; ++bits) {
    const float x = exact::bit_cast<float>(bits);
    const auto [value, holds] = exact::exp_in_float32(x);
    if (x < -1 && x > -16) ++usual, open += !holds;
    if (holds) wrong += value != (x < -200 ? 0 : x > -0x1p-30f ? 1 : float(std::exp(double(x))));
  }
  std::printf("%ld %f\n", wrong + (exact::exp_in_float32(0).value != 1), double(open) / usual);
}
