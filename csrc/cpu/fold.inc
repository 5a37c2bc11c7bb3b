// Registers of floats, the way from a register's lanes to one value, and transposition.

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

// Swaps the lanes of a whose numbers have the bit `Bit` with the lanes of b whose numbers lack it.
template <int Bit, int... Lane>
EXACT_INLINE void swap_lanes(Floats& a, Floats& b, std::integer_sequence<int, Lane...>) {
  constexpr int kInB = kFloatsInRegister - Bit;
#ifdef __clang__
  const Floats first = __builtin_shufflevector(a, b, (Lane & Bit ? Lane + kInB : Lane)...);
  b = __builtin_shufflevector(a, b, (Bit + (Lane & Bit ? Lane + kInB : Lane))...);
#else
  const Keys from{(Lane & Bit ? Lane + kInB : Lane)...};
  const Floats first = __builtin_shuffle(a, b, from);
  b = __builtin_shuffle(a, b, from + Bit);
#endif
  a = first;
}

template <int Bit = kFloatsInRegister / 2>
EXACT_INLINE void transpose(Floats (&square)[kFloatsInRegister]) {
  EXACT_UNROLL
  for (int i = 0; i < kFloatsInRegister; ++i) {
    if (!(i & Bit))
      swap_lanes<Bit>(square[i], square[i | Bit],
                      std::make_integer_sequence<int, kFloatsInRegister>{});
  }
  if constexpr (Bit > 1) transpose<Bit / 2>(square);
}
