// A row of any length and layout. Its team reads it once for each step, mostly from the cache.
#pragma once

#include "operands.h"

namespace exact::gpu {

template <class T, class Formula, class Block>
class StreamedRow : public RowOperands<T, Formula, Block> {
  using Operands = RowOperands<T, Formula, Block>;
  using Operands::apply, Operands::job_, Operands::length_, Operands::team_, Operands::write;

 public:
  EXACT_INLINE StreamedRow(const RowJob& job, Block block) : Operands(job, block) {
    head_ = elements_before_pack(this->x_);
    uintptr_t addresses = uintptr_t(this->out_ + head_);
    if (Formula::kHasGradient) addresses |= uintptr_t(this->gradient_ + head_);
    const bool packed = job.packed && addresses % kPackBytes == 0 && length_ > head_ &&
                        (!Formula::kHasWeight || head_ == 0);
    packs_ = packed ? (length_ - head_) / kLength : 0;
  }

  EXACT_INLINE float max() {
    Largest top;
    each<kDeep>([&](const auto& loaded, uint32_t) EXACT_LAMBDA { top.add(loaded.x); });
    team_.merge(top);
    return top.value;
  }

  template <class Term>
  EXACT_INLINE float max(Term term) {
    Largest top;
    each<kDeep>([&](const auto& loaded, uint32_t position)
                    EXACT_LAMBDA { top.add(apply(term, loaded, position)); });
    team_.merge(top);
    return top.value;
  }

  template <class Term>
  EXACT_INLINE float sum(Term term, Divisor divisor = {1, 1, 0}) {
    PlainSum own = own_sum(term);
    return total(own, term, divisor);
  }

  template <class Term>
  EXACT_INLINE float mean(Term term) {
    return sum(term, job_.divisor);
  }

  template <class Result>
  EXACT_INLINE void store(Result result) {
    each<kStoring>([&](const auto& loaded, uint32_t position)
                       EXACT_LAMBDA { write(apply(result, loaded, position), position); });
  }

  // The output may be x, which an open sum reads again.
  template <class Term>
  EXACT_INLINE float store_terms(Term term) {
    const float result = sum(term);
    store(term);
    return result;
  }

  EXACT_INLINE void store_shares(rows::Exponential term) {
    PlainSum own = own_sum(term);
    const Shares shares(total(own, term, {1, 1, 0}));
    each<kShallow>([&](const auto& loaded, uint32_t position) EXACT_LAMBDA {
      if (own.magnitudes.least >= Magnitudes::key(bits_of(Shares::kLeastPart)) &&
          write_rough_shares(loaded.x, position, term.top, shares.high))
        return;
      Operands::write_shares(apply(term, loaded, position), position, own.magnitudes, shares);
    });
  }

 private:
  static constexpr int kLength = kLengthOfPack<T>;
  // Packs in flight: many where memory is the limit, and few where the code is long.
  static constexpr int kDeep = Formula::kHasGradient && Formula::kHasWeight ? 2 : 4,
                       kShallow = 16 / kLength;
  static constexpr int kStoring = 2;
  static constexpr int kAdding =
      Formula::kHasExponentials && !Formula::kHasGradient ? kShallow : kDeep;

  // Spares most 16-bit results a second float64 exponential. Returns false if one is in doubt. Each
  // term must be zero, or large enough for its share to be a normal float32.
  //
  // In units of 2^-24, the rough term is off by 6, the formula's two roundings by 2, and the
  // reciprocal and its two products by 3. That is within the interval's 16.
  template <int Count>
  EXACT_INLINE bool write_rough_shares([[maybe_unused]] const Pack<T, Count>& x,
                                       [[maybe_unused]] uint32_t position,
                                       [[maybe_unused]] float top,
                                       [[maybe_unused]] float inverse) const {
#ifdef __CUDA_ARCH__
    if constexpr (kIs16Bit<T> && Count > 1) {
      Values<Count> lower, upper;
      EXACT_UNROLL
      for (int i = 0; i < Count; ++i) {
        const float term = rough::exp_of_nonpositive(x.widened(i) - top);
        lower.of[i] = term * (inverse * (1 - 0x1p-20f));
        upper.of[i] = term * (inverse * (1 + 0x1p-20f));
      }
      const auto low = narrow_pack<T>(lower.of), high = narrow_pack<T>(upper.of);
      uint32_t different = 0;
      EXACT_UNROLL
      for (int i = 0; i < Count / 2; ++i) different |= low.words[i] ^ high.words[i];
      if (different == 0) write(upper, position);
      return different == 0;
    }
#endif
    return false;
  }

  // Calls visit(loaded, position) for this member's packs, and then for its other elements.
  template <int Loads, class Visitor>
  EXACT_INLINE void each(Visitor visit) {
    const uint32_t in_packs = packs_ * kLength, head = head_;
    const uint32_t first = backwards_ ? head + in_packs - kLength : head;
    const uint32_t step = backwards_ ? -kLength : kLength;
    backwards_ = !backwards_;
    walk<Loads, kLength>(visit, packs_,
                         [=](uint32_t pack) EXACT_LAMBDA { return first + pack * step; });
    walk<4, 1>(visit, length_ - in_packs,
               [=](uint32_t i) EXACT_LAMBDA { return i < head ? i : i + in_packs; });
  }

  template <int Loads, int Count, class Visitor, class Position>
  EXACT_INLINE void walk(Visitor visit, uint32_t end, Position position) const {
    EXACT_KEEP_LOOP
    for (uint32_t first = team_.member(); first < end; first += Loads * team_.size()) {
      typename Operands::template Loaded<Count> loaded[Loads];
      EXACT_UNROLL
      for (int k = 0; k < Loads; ++k) {
        const uint32_t own = first + k * team_.size();
        loaded[k] = Operands::template load<Count>(position(own < end ? own : first));
      }
      EXACT_UNROLL
      for (int k = 0; k < Loads; ++k) {
        const uint32_t own = first + k * team_.size();
        if (k == 0 || own < end) visit(loaded[k], position(own));
      }
    }
  }

  template <class Term>
  EXACT_INLINE PlainSum own_sum(Term term) {
    PlainSum own;
    each<kAdding>([&](const auto& loaded, uint32_t position)
                      EXACT_LAMBDA { apply(term, loaded, position).add_to(own); });
    return own;
  }

  template <class Term>
  EXACT_INLINE float total(PlainSum& own, Term term, Divisor divisor) const {
    const Estimate estimate = Operands::estimate(own);
    const Quick<float> quick = round_quickly<float>(estimate, divisor);
    if (__builtin_expect(!team_.any_team(!quick.holds), 1)) return quick.value;
    return settle(job_, team_.block, term, estimate, divisor.count);
  }

  template <class Term>
  static EXACT_RARE float settle(const RowJob& job, Block block, Term term, Estimate estimate,
                                 int64_t count) {
    const StreamedRow row(job, block);
    float result = 0;
    if (!row.team_.any_team(!store_if_settled<float>(estimate, count, DType::float32, &result)))
      return result;
    LongSum<float> sum;
    row.walk<2, 1>([&](const auto& loaded, uint32_t position)
                       EXACT_LAMBDA { sum.add(row.apply(term, loaded, position).of[0]); },
                   row.length_, [](uint32_t i) EXACT_LAMBDA { return i; });
    return round_total(row.team_, sum, count);
  }

  static EXACT_RARE float round_total(Team<Block> team, LongSum<float> sum, int64_t count) {
    team.merge(sum);
    return bit_cast<float>(uint32_t(sum.rounded(count, FloatFields::of(DType::float32))));
  }

  uint32_t head_, packs_;   // `head_` elements come before the first pack
  bool backwards_ = false;  // each step starts with what the last left in the cache
};

}  // namespace exact::gpu
