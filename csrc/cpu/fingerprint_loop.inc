// The sum of the terms of a walk's elements from `begin` to `end`.
template <class Bits>
uint64_t sum_terms(const FingerprintPlan& plan, int64_t begin, int64_t end) {
  const auto [size, stride, key_step] = plan.loops[0];
  const Bits largest = Bits(plan.largest);
  uint64_t sum = 0;
  for (int64_t count = size - begin % size; begin < end; begin += count, count = size) {
    count = std::min(count, end - begin);
    auto [offset, key] = place_in(plan, begin);
    const Bits* row = reinterpret_cast<const Bits*>(plan.data) + offset;
    if (stride == 1) {
      for (int64_t i = 0; i < count; ++i, key += key_step)
        sum += fingerprint_term(row[i], largest, key);
    } else {
      for (int64_t i = 0; i < count; ++i, key += key_step)
        sum += fingerprint_term(row[i * stride], largest, key);
    }
  }
  return sum;
}
