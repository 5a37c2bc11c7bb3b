// Included by binned_sums.cpp, once for each instruction set.
template <class T>
void add_range(const BinnedPlan& plan, int64_t begin, int64_t end) {
  constexpr int kLanes = 256;
  for (; begin < end; begin += kLanes)
    add_binned<T, kLanes>(plan, begin, 1, int(std::min<int64_t>(kLanes, end - begin)));
}
