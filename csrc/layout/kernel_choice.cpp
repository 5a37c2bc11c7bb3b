#include "kernel_choice.h"

#include <algorithm>

#include "../math/ops.h"

namespace exact {
namespace {

template <class... Shortcuts>
uint8_t first_to_accept(FirstOf<Shortcuts...>, KernelChoice& choice) {
  uint8_t place = 0;
  [[maybe_unused]] const auto accepts = [&](auto shortcut) {
    ++place;
    if constexpr (decltype(shortcut)::kExists) return shortcut.accept(choice);
    return false;
  };
  return (accepts(Shortcuts{}) || ...) ? place : 0;
}

}  // namespace

KernelChoice::KernelChoice(KernelId id, DType result, const Inputs& operands)
    : kernel(id), inputs(operands) {
  for_each_pointwise_family([&](auto family) {
    if (family.kId != id.family) return;
    visit_dtype(result, [&](auto type) {
      if constexpr (kIsResultType<decltype(type)>) {
        family.template visit<decltype(type)>(id, [&](auto op) {
          exists = true;
          needs_float64 = op.kNeedsFloat64;
          kernel.shortcut = first_to_accept(typename decltype(op)::Shortcuts{}, *this);
        });
      }
    });
  });
}

void KernelChoice::insert(int k, int64_t value) {
  int64_t& constant = constants_[inputs.count] = value;
  std::copy_backward(inputs.views + k, inputs.views + inputs.count,
                     inputs.views + inputs.count + 1);
  inputs.views[k] = {reinterpret_cast<char*>(&constant), DType::int64, 0, nullptr, nullptr, true};
  ++inputs.count;
}

void KernelChoice::append_lowest_byte(int k) {
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
  View& bytes = inputs.views[inputs.count++] = inputs.views[k];
  for (int d = 0; d < bytes.rank; ++d) byte_strides_[d] = bytes.strides[d] * size_of(bytes.dtype);
  bytes.dtype = DType::uint8, bytes.strides = byte_strides_;
}

}  // namespace exact
