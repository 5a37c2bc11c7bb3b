// One thread of quantize. With three bytes of traffic for each element, an H100 has time for about
// 30 instructions on it, so work on a scale that a whole pack shares must be done only once.
#pragma once

#include "../math/quantize/family.h"
#include "pack.h"
#include "place.h"

namespace exact::gpu {

// Four codes in one word.
template <class Grid, class F>
EXACT_INLINE uint32_t four_bytes(const F* placed) {
#if __CUDA_ARCH__ >= 890
  if constexpr (!Grid::kTakesZeroPoint && sizeof(F) == 4) {
    uint16_t pairs[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float low = placed[2 * i], high = placed[2 * i + 1];
      if constexpr (Grid::kFractionBits == 3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
      } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
      }
    }
    return pairs[0] | uint32_t(pairs[1]) << 16;
  }
#endif
  const auto code = [&](int i) { return Grid::code(placed[i]); };
#ifdef __CUDA_ARCH__
  return __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40),
                     0x5410);
#else
  return (code(0) & 0xff) | (code(1) & 0xff) << 8 | (code(2) & 0xff) << 16 | code(3) << 24;
#endif
}

enum class QuantizeRows {
  whole,      // the scale and the zero point are constant within a pack
  ragged,     // likewise, but a row may start and end inside a pack, at the same place in all parts
  by_column,  // they may vary within a pack, but are the same in all parts
};

// The work is cut into Count parts along its outermost dimension, and a thread takes one pack of
// Length elements from the same place in each. x is stored as X, or as any type if that is void.
template <class Grid, class X, class F, int Length, int Count, QuantizeRows kRows>
class QuantizeThread {
  static constexpr bool kByColumn = kRows == QuantizeRows::by_column;
  using Code = typename Grid::Code;
  using Stored = std::conditional_t<std::is_void_v<X>, F, X>;
  static constexpr int kLength = Length, kValues = kByColumn ? Length : Count;
  static constexpr int kX = 1 + Quantize::kX, kScale = 1 + Quantize::kScale;
  static constexpr int kZeroPoint = 1 + Quantize::kZeroPoint;

 public:
  using Packing = gpu::Packing<Length, 1, kRows == QuantizeRows::ragged>;

  // The base class describes the first part.
  struct Job : gpu::Job<Quantize::kArity> {
    uint32_t steps[1 + Quantize::kArity];  // from one part to the next, in each stream
    uint32_t slots_in_all;                 // the last parts may be short or empty
    Bounds<F> bounds;
    int64_t exact_zero_point;  // if it is a number
  };

  static uint32_t blocks(const Job& job) { return (job.slots - 1) / kThreads + 1; }

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    const uint32_t slot = block * kThreads + thread;
    if (slot >= job.slots) return;
    Place<Quantize::kArity, Packing> first[1];
    locate<Code>(job, slot, first);
    if (!first[0].active) return;
    const auto has = [&](int p) { return p == 0 || slot + p * job.slots < job.slots_in_all; };
    // A part that has ended reads the first again, and writes nothing.
    const auto offset = [&](int k, int p) {
      return first[0].offsets[k] + (has(p) ? p : 0) * job.steps[k];
    };

    Pack<Stored, Length> xs[Count];
    const Stored* x = reinterpret_cast<const Stored*>(job.streams[kX].data);
    if constexpr (std::is_void_v<X>) {
#pragma unroll
      for (int p = 0; p < Count; ++p) xs[p].set(0, read<F>(job.streams[kX], offset(kX, p)));
    } else if (first[0].is_whole()) {
#pragma unroll
      for (int p = 0; p < Count; ++p) xs[p] = load_aligned<Length>(x + offset(kX, p));
    } else {
#pragma unroll
      for (int e = 0; e < Count * Length; ++e) {
        const int p = e / Length, i = e % Length;
        xs[p].set(i, first[0].has(i) ? x[offset(kX, p) + i] : Stored{});
      }
    }
    F scales[kValues], zero_points[kValues] = {};
    load<float, BFloat16, Half>(
        job.streams[kScale], [&](int p) { return offset(kScale, p); }, scales);
    Code* out = reinterpret_cast<Code*>(job.streams[0].data);

    if constexpr (Grid::kTakesZeroPoint) {
      load<int32_t, int64_t, uint8_t, int8_t>(
          job.streams[kZeroPoint], [&](int p) { return offset(kZeroPoint, p); }, zero_points);
      bool is_quick = true;
#pragma unroll
      for (int i = 0; i < kValues; ++i) is_quick &= is_small(zero_points[i]);
      if (__builtin_expect(!is_quick, 0)) {
#pragma unroll 1
        for (int e = 0; e < Count * Length && has(e / Length); ++e) {
          if (!first[0].has(e % Length)) continue;
          const auto element = [&](int k) {
            return offset(k, e / Length) + e % Length * job.streams[k].column_stride;
          };
          out[element(0)] = Code(slow_code(job, element(kX), element(kScale), element(kZeroPoint)));
        }
        return;
      }
    }

#pragma unroll
    for (int p = 0; p < Count; ++p) {
      if (!has(p)) return;
      F placed[Length];
#pragma unroll
      for (int i = 0; i < Length; ++i) {
        const int v = kByColumn ? i : p;
        placed[i] = Grid::place(F(xs[p].widened(i)), scales[v], zero_points[v], job.bounds);
      }
      const Pack<Code, Length> pack = codes(placed);
      if (first[0].is_whole()) {
        *reinterpret_cast<Pack<Code, Length>*>(out + offset(0, p)) = pack;
      } else {
#pragma unroll
        for (int i = 0; i < Length; ++i) {
          if (first[0].has(i)) out[offset(0, p) + i] = pack.get(i);
        }
      }
    }
  }

 private:
  template <class C>
  static EXACT_INLINE C read(const Stream& stream, uint32_t offset) {
    return stream.access == Access::immediate
               ? immediate_as<C>(stream.immediate)
               : load_converted<C>(stream.data, stream.dtype, offset);
  }

  // Loads scales or zero points. A dtype that is not among `Usual` costs a function call, and is
  // never read in packs.
  template <class... Usual, class Offset>
  static EXACT_INLINE void load(const Stream& stream, Offset offset, F (&values)[kValues]) {
    const auto load_each = [&](auto value_at) {
#pragma unroll
      for (int v = 0; v < kValues; ++v)
        values[v] = kByColumn && v > 0 ? values[0] : value_at(offset(v));
    };
    const auto load_as = [&](auto type) {
      const auto* data = reinterpret_cast<const decltype(type)*>(stream.data);
      if (stream.dtype != kDTypeOf<decltype(type)>) return false;
      if (kByColumn && stream.access == Access::aligned) {
        const auto pack = load_aligned<kValues>(data + offset(0));
#pragma unroll
        for (int v = 0; v < kValues; ++v) values[v] = F(pack.widened(v));
      } else {
        load_each([&](uint32_t at) { return F(widen(data[at])); });
      }
      return true;
    };
    if (stream.access == Access::immediate) {
      load_each([&](uint32_t) { return immediate_as<F>(stream.immediate); });
    } else if (!(load_as(Usual{}) || ...)) {
      load_each([&](uint32_t at) { return load_converted<F>(stream.data, stream.dtype, at); });
    }
  }

  static EXACT_INLINE Pack<Code, kLength> codes(const F (&placed)[kLength]) {
    Pack<Code, kLength> pack;
    if constexpr (sizeof(Code) == 1 && kLength > 1) {
#pragma unroll
      for (int i = 0; i < kLength; i += 4) pack.words[i / 4] = four_bytes<Grid>(placed + i);
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) pack.set(i, Code(Grid::code(placed[i])));
    }
    return pack;
  }

  static EXACT_INLINE bool is_small(F zero_point) {
    return libm::fabs(zero_point) <= Grid::template kLargestZeroPoint<F>;
  }

  // Reads the operands again, as F may have rounded the zero point.
  static EXACT_INLINE uint32_t slow_code(const Job& job, uint32_t x_at, uint32_t scale_at,
                                         uint32_t zero_point_at) {
    const F x = read<F>(job.streams[kX], x_at), scale = read<F>(job.streams[kScale], scale_at);
    const int64_t zero_point = job.streams[kZeroPoint].access == Access::immediate
                                   ? job.exact_zero_point
                                   : read<int64_t>(job.streams[kZeroPoint], zero_point_at);
    return is_small(F(zero_point)) ? Grid::code(Grid::place(x, scale, F(zero_point), job.bounds))
                                   : Grid::slow_code(x, scale, zero_point, job.bounds);
  }
};

}  // namespace exact::gpu
