// Prints what the functions' paths give before they are rounded, for a test of their error bounds.
// Each line of input has a function's number, x, y and, for pow's last resort, a midpoint.
#include <cstdio>
#include <utility>

#include "math/functions/scalar.h"

using namespace exact;

template <Name kName, class... Operands>
void print(double side, Operands... operands) {
  using Function = scalar::Function<kName>;
  const scalar::Pair pair = Function::accurate(operands...);
  std::printf("%a %a %a %a %a\n", Function::kError, Function::estimate(operands...), pair.high,
              pair.low, side);
}

template <Name kName>
void print_if(int name, double x, double y, double midpoint) {
  if (Name(name) != kName) return;
  if constexpr (kName == Name::pow) {
    print<kName>(side_of_power(x, y, midpoint), x, y);
  } else {
    print<kName>(0, x);
  }
}

template <int... Names>
void run(std::integer_sequence<int, Names...>) {
  int name;
  for (double x, y, midpoint; std::scanf("%d %la %la %la", &name, &x, &y, &midpoint) == 4;)
    (print_if<Name(Names)>(name, x, y, midpoint), ...);
}

int main() { run(std::make_integer_sequence<int, int(Name::gelu_tanh) + 1>()); }
