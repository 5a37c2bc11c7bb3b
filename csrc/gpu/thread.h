// One thread of the general pointwise kernel, which handles any layout. CUDA and SYCL only launch
// it.
#pragma once

#include "evaluate.h"
#include "place.h"

namespace exact::gpu {

template <class Op, class Packing>
class Thread {
  using T = typename Op::Operand;
  using R = typename Op::Result;
  using C = Compute<T>;
  static constexpr int kArity = Op::kArity, kLength = Packing::kLength, kCount = Packing::kCount;

 public:
  using Job = gpu::Job<kArity>;

  static uint32_t blocks(const Job& job) { return (job.slots - 1) / (kThreads * kCount) + 1; }

  static EXACT_INLINE void run(const Job& job, uint32_t block, uint32_t thread) {
    const uint32_t first_slot = block * (kThreads * kCount) + thread;
    if (first_slot >= job.slots) return;
    Place places[kCount];
    locate<R>(job, first_slot, places);

    // Issue all loads before using any of them, so that their latencies overlap.
    Loaded loaded[kArity][kCount];
#pragma unroll
    for (int k = 0; k < kArity; ++k) load(job.streams[1 + k], 1 + k, places, loaded[k]);

#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      C operands[kArity][kLength];
#pragma unroll
      for (int k = 0; k < kArity; ++k) unpack(job.streams[1 + k].access, loaded[k][p], operands[k]);
      store(job.streams[0], places[p],
            evaluate_pack<Op>(operands, std::make_index_sequence<kArity>()));
    }
  }

 private:
  using Place = gpu::Place<kArity, Packing>;

  // Holds either stored elements or, at its start, one value of the compute type. The stream's
  // `access` says which.
  using Loaded = Pack<T, (kLength * sizeof(T) < sizeof(C) ? sizeof(C) / sizeof(T) : kLength)>;

  static EXACT_INLINE void load(const Stream& stream, int k, const Place (&places)[kCount],
                                Loaded (&loaded)[kCount]) {
    const T* data = reinterpret_cast<const T*>(stream.data);
    if constexpr (kLength > 1) {
      if (stream.access == Access::aligned && !Packing::kRagged) {
#pragma unroll
        for (int p = 0; p < kCount; ++p)
          loaded[p] = load_aligned<kLength>(data + places[p].offsets[k]);
        return;
      }
      if (stream.access < Access::single) return load_elements(stream, k, places, loaded);
    }
    if (stream.access == Access::single) {
#pragma unroll
      for (int p = 0; p < kCount; ++p) loaded[p].set(0, data[places[p].offsets[k]]);
      return;
    }
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      const C value = stream.access == Access::immediate
                          ? immediate_as<C>(stream.immediate)
                          : load_converted<C>(stream.data, stream.dtype, places[p].offsets[k]);
      memcpy(&loaded[p], &value, sizeof(value));
    }
  }

  static EXACT_INLINE void load_elements(const Stream& stream, int k, const Place (&places)[kCount],
                                         Loaded (&loaded)[kCount]) {
    if constexpr (kConvertsPacks<T>) {
      if (stream.access == Access::converted) return load_and_convert(stream, k, places, loaded);
    }
    const T* data = reinterpret_cast<const T*>(stream.data);
#pragma unroll
    for (int p = 0; p < kCount; ++p) {
      const T* first = data + places[p].offsets[k];
      if (!places[p].is_whole()) {
#pragma unroll
        for (int i = 0; i < kLength; ++i) {
          loaded[p].set(
              i, places[p].has(i) ? data[places[p].offsets[k] + i * stream.column_stride] : T{});
        }
      } else if (Packing::kRagged && stream.access == Access::aligned) {
        loaded[p] = load_aligned<kLength>(first);
      } else if (stream.access == Access::unaligned) {
        loaded[p] = load_unaligned<kLength>(first);
      } else {
        loaded[p] = load_transposed<kLength>(first, stream.column_stride);
      }
    }
  }

  // For an input of another type than the op's, such as bfloat16 divided by a float32 scale.
  static EXACT_INLINE void load_and_convert(const Stream& stream, int k,
                                            const Place (&places)[kCount],
                                            Loaded (&loaded)[kCount]) {
    bool whole = true;
#pragma unroll
    for (int p = 0; p < kCount; ++p) whole &= places[p].is_whole();
    if (!whole) {
#pragma unroll
      for (int e = 0; e < kCount * kLength; ++e) {
        const int p = e / kLength, i = e % kLength;
        loaded[p].set(i, places[p].has(i) ? load_converted<T>(stream.data, stream.dtype,
                                                              places[p].offsets[k] + i)
                                          : T{});
      }
      return;
    }
    visit_dtype(stream.dtype, [&](auto stored) {
      using From = decltype(stored);
      if constexpr (kCastExists<From, T> && sizeof(From) <= sizeof(T) && !std::is_same_v<From, T> &&
                    !std::is_same_v<From, uint64_t>) {
        const From* data = reinterpret_cast<const From*>(stream.data);
        Pack<From, kLength> packs[kCount];
#pragma unroll
        for (int p = 0; p < kCount; ++p)
          packs[p] = load_aligned<kLength>(data + places[p].offsets[k]);
#pragma unroll
        for (int e = 0; e < kCount * kLength; ++e) {
          loaded[e / kLength].set(e % kLength, T(widen(packs[e / kLength].get(e % kLength))));
        }
      }
    });
  }

  static EXACT_INLINE void unpack(Access access, const Loaded& loaded, C (&values)[kLength]) {
    if (kLength > 1 && access < Access::single) {
#pragma unroll
      for (int i = 0; i < kLength; ++i) values[i] = loaded.widened(i);
      return;
    }
    C value = loaded.widened(0);
    if constexpr (kIs16Bit<T>) {
      if (access != Access::single) value = bit_cast<float>(loaded.words[0]);
    }
#pragma unroll
    for (int i = 0; i < kLength; ++i) values[i] = value;
  }

  static EXACT_INLINE void store(const Stream& out, const Place& place,
                                 const Pack<R, kLength>& pack) {
    if (!place.active) return;
    R* data = reinterpret_cast<R*>(out.data);
    if (kLength == 1 && out.dtype != kDTypeOf<R>) {
      store_converted(pack.get(0), out.data, out.dtype, place.offsets[0]);
    } else if (place.is_whole()) {
      *reinterpret_cast<Pack<R, kLength>*>(data + place.offsets[0]) = pack;
    } else {
#pragma unroll
      for (int i = 0; i < kLength; ++i) {
        if (place.has(i)) data[place.offsets[0] + i] = pack.get(i);
      }
    }
  }
};

}  // namespace exact::gpu
