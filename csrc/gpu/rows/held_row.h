// A row that its team reads once, and holds in registers. If an estimate leaves a sum open, it
// writes nothing: a call for the exact sum would make the compiler spill the row.
#pragma once

#include "operands.h"

namespace exact::gpu {

template <class T, class Formula, class Block>
class HeldRow : public RowOperands<T, Formula, Block> {
  using Operands = RowOperands<T, Formula, Block>;
  using Operands::apply, Operands::job_, Operands::length_, Operands::team_, Operands::write;

 public:
  EXACT_INLINE HeldRow(const RowJob& job, Block block) : Operands(job, block) {
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { held_[k] = Operands::template load<kLength>(position); });
    Operands::prefetch_later_row();
  }

  EXACT_INLINE bool is_open() const { return is_open_; }

  EXACT_INLINE float max() const {
    Largest top;
    each([&](int k, uint32_t) EXACT_LAMBDA { top.add(held(k).x); });
    team_.merge(top);
    return top.value;
  }

  template <class Term>
  EXACT_INLINE float max(Term term) const {
    Largest top;
    each([&](int k, uint32_t position) EXACT_LAMBDA { top.add(apply(term, held(k), position)); });
    team_.merge(top);
    return top.value;
  }

  template <class Term>
  EXACT_INLINE float sum(Term term, Divisor divisor = {1, 1, 0}) {
    PlainSum own;
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { apply(term, held(k), position).add_to(own); });
    return total(own, divisor);
  }

  template <class Term>
  EXACT_INLINE float mean(Term term) {
    return sum(term, job_.divisor);
  }

  template <class Result>
  EXACT_INLINE void store(Result result) {
    if ((is_open_ = team_.any_team(is_open_))) return;
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { write(apply(result, held(k), position), position); });
  }

  template <class Term>
  EXACT_INLINE float store_terms(Term term) {
    PlainSum own;
    Values<kLength> terms[kHeldPacks];
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { (terms[k] = apply(term, held(k), position)).add_to(own); });
    const float result = total(own, {1, 1, 0});
    if ((is_open_ = team_.any_team(is_open_))) return result;
    each([&](int k, uint32_t position) EXACT_LAMBDA { write(terms[k], position); });
    return result;
  }

  template <class Term>
  EXACT_INLINE void store_shares(Term term) {
    PlainSum own;
    Values<kLength> parts[kHeldPacks];
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { (parts[k] = apply(term, held(k), position)).add_to(own); });
    const Shares shares(total(own, {1, 1, 0}));
    if ((is_open_ = team_.any_team(is_open_))) return;
    each([&](int k, uint32_t position)
             EXACT_LAMBDA { Operands::write_shares(parts[k], position, own.magnitudes, shares); });
  }

 private:
  static constexpr int kLength = kLengthOfPack<T>;
  using Loaded = typename Operands::template Loaded<kLength>;

  // Opaque, or the compiler would keep one step's values for the next, and run out of registers.
  EXACT_INLINE Loaded held(int k) const {
    Loaded loaded = held_[k];
    make_opaque(loaded.x);
    if constexpr (Formula::kHasGradient) make_opaque(loaded.gradient);
    return loaded;
  }

  template <class Visitor>
  EXACT_INLINE void each(Visitor visit) const {
    EXACT_UNROLL
    for (int k = 0; k < kHeldPacks; ++k) {
      const uint32_t position = (team_.member() + k * team_.size()) * kLength;
      if (position < length_) visit(k, position);
    }
  }

  EXACT_INLINE float total(PlainSum& own, Divisor divisor) {
    const Quick<float> quick = round_quickly<float>(Operands::estimate(own), divisor);
    is_open_ |= !quick.holds;
    return quick.value;
  }

  Loaded held_[kHeldPacks];
  bool is_open_ = false;
};

}  // namespace exact::gpu
