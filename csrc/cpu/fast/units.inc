// The instructions that multiply two terms in each lane. A term is an integer of 13 bits: a rounded
// one, in units of its segment's quantum.

inline constexpr int kLanes = EXACT_VECTOR_BITS / 32;

using Words [[gnu::vector_size(4 * kLanes), gnu::may_alias]] = int32_t;
using Floats [[gnu::vector_size(4 * kLanes), gnu::may_alias]] = float;

// Twice as quick as float32 multiply-adds, and every x86 CPU has it.
struct Int16Pairs {
  using Sums = Words;

  static EXACT_INLINE uint32_t encoded(uint32_t word, const fast::Rounder& rounder) {
    return (bits_of(rounder.biased(fast::low_term(word))) & 0xffff) |
           bits_of(rounder.biased(fast::high_term(word))) << 16;
  }

  static EXACT_INLINE Sums added(Sums sums, Words a, Words b) {
#if EXACT_VECTOR_BITS == 512
    return sums + Words(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif EXACT_VECTOR_BITS == 256
    return sums + Words(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__x86_64__)
    return sums + Words(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
    return sums + (a >> 16) * (b >> 16) + (a << 16 >> 16) * (b << 16 >> 16);
#endif
  }
};

#if EXACT_VECTOR_BITS == 512
// The intrinsics for these two would need the whole file compiled for more instruction sets.
struct VnniPairs : Int16Pairs {
  static EXACT_INLINE Sums added(Sums sums, Words a, Words b) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

struct Bfloat16Pairs {
  using Sums = Floats;

  static EXACT_INLINE uint32_t encoded(uint32_t word, const fast::Rounder& rounder) {
    return rounder.both(word);
  }

  static EXACT_INLINE Sums added(Sums sums, Words a, Words b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};
#endif
