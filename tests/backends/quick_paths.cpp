// Prints each kernel whose quick path does not hold for an infinity, a NaN or a zero.
#include <cstdio>
#include <utility>

#include "math/ops.h"

using namespace exact;

template <class Op, size_t... K>
void check(const char* name, std::index_sequence<K...>) {
  using C = Compute<typename Op::Operand>;
  if constexpr (std::is_floating_point_v<C>) {
    const C values[] = {C(-INFINITY), C(INFINITY), C(NAN), C(0), -C(0), C(0.75), C(-3.5)};
    const auto pick = [&](int choice, int k) { return values[(choice >> 3 * k & 7) % 7]; };
    for (int choice = 0; choice < 1 << 3 * Op::kArity; ++choice) {
      if (Op::quick(pick(choice, K)...).holds) continue;
      std::printf("%s", name);
      (std::printf(" %g", pick(choice, K)), ...);
      std::printf("\n");
    }
  }
}

template <class Family, class R>
void check_family() {
  for (const Operator& op : Family::kOperators) {
    for (KernelId id = op.kernel; id.shortcut < 8; ++id.shortcut) {
      Family::template visit<R>(id, [&](auto kernel) {
        check<decltype(kernel)>(op.name, std::make_index_sequence<kernel.kArity>());
      });
    }
  }
}

int main() {
  for_each_pointwise_family([](auto family) {
    using Family = decltype(family);
    check_family<Family, Half>(), check_family<Family, BFloat16>();
    check_family<Family, float>(), check_family<Family, double>();
  });
}
