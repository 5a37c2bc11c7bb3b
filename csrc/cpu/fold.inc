// Registers of floats, and the way from a register's lanes to one value.

inline constexpr int kFloatsInRegister = 2 * kLanesInRegister;
using Floats [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = float;
using Keys [[gnu::vector_size(EXACT_VECTOR_BITS / 8)]] = uint32_t;

// Combines the lanes of a vector of E, half against half.
template <class E, class Vector, class Combine>
EXACT_INLINE E fold(Vector lanes, Combine combine) {
  if constexpr (sizeof(Vector) == 2 * sizeof(E)) {
    return combine(lanes[0], lanes[1]);
  } else {
    typedef E Part __attribute__((vector_size(sizeof(Vector) / 2)));
    Part parts[2];
    memcpy(parts, &lanes, sizeof(lanes));
    return fold<E>(combine(parts[0], parts[1]), combine);
  }
}

template <class E, class Vector>
EXACT_INLINE E total_of(Vector lanes) {
  return fold<E>(lanes, [](auto a, auto b) EXACT_LAMBDA { return a + b; });
}
