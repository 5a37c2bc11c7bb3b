// A routine is an algorithm that is written once, for every back end. Its bits are the same on all
// of them because its steps are IEEE operations in a fixed order, or because its result is exact.
//
// A back end has `kVectorBytes`, which is 0 on a GPU, and one way to run a kernel:
//
//   teams(kernel, items, {members, shared_bytes, cost})   calls kernel(item, team) for each item
//
// A team is a block of threads on a GPU, and one thread on the CPU. It has:
//
//   each(count, visit), each(rows, columns, visit)   independent calls, and then a barrier
//   sync()                                           a barrier alone
//   shared()                                         memory of its own
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "../layout/fast_products.h"
#include "../layout/range.h"
#include "../layout/view.h"
#include "../math/line_op.h"

// For a loop of a fixed, small length over a member's lanes; for such a loop that adds
// flags to `any`; for one whose loads should overlap; and for one over an array that a GPU must
// keep in registers.
#if defined(__CUDA_ARCH__) || defined(SYCL_LANGUAGE_VERSION)
#define EXACT_EACH_LANE _Pragma("unroll")
#define EXACT_OR_LANES _Pragma("unroll")
#define EXACT_UNROLL_ON_GPU _Pragma("unroll 8")
#define EXACT_UNROLL_ALL_ON_GPU _Pragma("unroll")
#elif defined(__CUDACC__)
#define EXACT_EACH_LANE
#define EXACT_OR_LANES
#define EXACT_UNROLL_ON_GPU
#define EXACT_UNROLL_ALL_ON_GPU
#else
#define EXACT_EACH_LANE _Pragma("omp simd")
#define EXACT_OR_LANES _Pragma("omp simd reduction(| : any)")
#define EXACT_UNROLL_ON_GPU
#define EXACT_UNROLL_ALL_ON_GPU
#endif

namespace exact::routines {

struct TeamSize {
  int64_t members;           // that have work, at most
  int64_t shared_bytes = 0;  // up to 63 KiB on a GPU
  int64_t cost = 1;          // of an item, in simple operations
};

// A batch of matrices, with strides in elements.
template <class T>
struct Matrices {
  T* data;
  int64_t batch_stride, row_stride, column_stride;

  // An empty line has an address, but no element to refer to.
  EXACT_INLINE T* address(int64_t batch, int64_t row, int64_t column) const {
    return data + (batch * batch_stride + row * row_stride + column * column_stride);
  }
  EXACT_INLINE T& operator()(int64_t batch, int64_t row, int64_t column) const {
    return *address(batch, row, column);
  }
  EXACT_INLINE Matrices from(int64_t row, int64_t column) const {
    return {address(0, row, column), batch_stride, row_stride, column_stride};
  }
  EXACT_INLINE Matrices transposed() const {
    return {data, batch_stride, column_stride, row_stride};
  }
};

// Each is compiled apart.
enum Group { kFunctions, kArrays, kConvolutions, kLayers };

template <class Visitor>
void visit_group(Group group, Visitor visit) {
  if (group == kFunctions) return visit(std::integral_constant<Group, kFunctions>{});
  if (group == kArrays) return visit(std::integral_constant<Group, kArrays>{});
  if (group == kConvolutions) return visit(std::integral_constant<Group, kConvolutions>{});
  visit(std::integral_constant<Group, kLayers>{});
}

struct Call {
  Group group;
  std::string name, variant;  // which come as "name" or "name.variant"
  std::vector<View> tensors;  // the operands, and then the results
  std::vector<int64_t> options;
  int64_t sizes[26];  // by their letters in the signature
  DType dtype;        // that the signature leaves open

  // Memory on the operands' device. It may be dropped once its last kernel has been launched.
  std::function<std::shared_ptr<char>(int64_t bytes)> scratch;
  mutable std::vector<std::shared_ptr<char>> held;
  std::function<void(FastPlan plan, bool is_fast)> multiply;

  int64_t operator[](char letter) const { return sizes[letter - 'a']; }

  // An option that holds the bits of a float64.
  double number(int which) const { return bit_cast<double>(options[which]); }

  template <class T>
  T* data(int which) const {
    return reinterpret_cast<T*>(tensors[which].data);
  }

  template <class T>
  Matrices<T> matrices(int which) const {
    const int64_t* strides = tensors[which].strides;
    return {data<T>(which), strides[0], strides[1], strides[2]};
  }

  // It lasts as long as the call, or the innermost Temporaries.
  template <class T>
  T* allocate(int64_t count) const {
    return reinterpret_cast<T*>(held.emplace_back(scratch(count * sizeof(T))).get());
  }

  // Calls visit(T{}) for float32 or float64.
  template <class Visitor>
  void visit_dtype(Visitor visit) const {
    dtype == DType::float64 ? visit(double{}) : visit(float{});
  }
};

class Temporaries {
 public:
  explicit Temporaries(const Call& call) : call_(call), before_(call.held.size()) {}
  ~Temporaries() { call_.held.resize(before_); }

 private:
  const Call& call_;
  size_t before_;
};

inline void require(bool holds, const char* cause) {
  if (!holds) throw std::runtime_error(cause);
}

EXACT_INLINE int64_t runs_of(int64_t count, int64_t length) {
  return (count + length - 1) / length;
}

inline int64_t count_of(const View& view) {
  return std::accumulate(view.sizes, view.sizes + view.rank, int64_t(1), std::multiplies<>());
}

// Whether they have one shape, and fill their memory in the same order.
inline bool lie_alike(const View& a, const View& b) {
  if (a.rank != b.rank || !std::equal(a.sizes, a.sizes + a.rank, b.sizes) ||
      a.extent() != count_of(a))
    return false;
  for (int d = 0; d < a.rank && a.data; ++d) {
    if (a.sizes[d] > 1 && a.strides[d] != b.strides[d]) return false;
  }
  return true;
}

inline int64_t power_of_two_from(int64_t least) {
  return least <= 1 ? 1 : int64_t(1) << (64 - leading_zeros(least - 1));
}

// Removes the last digit of `index`, in this base, and returns it. Long division is slow.
EXACT_INLINE int64_t take_digit(uint64_t& index, uint64_t base) {
  if (base == 1) return 0;
  const uint64_t all = index;
  index = (all | base) >> 32 ? all / base : uint32_t(all) / uint32_t(base);
  return all - index * base;
}

// Returns what was there.
EXACT_INLINE int32_t exchange(int32_t* place, int32_t value) {
#if defined(__CUDA_ARCH__)
  return atomicExch(place, value);
#elif defined(SYCL_LANGUAGE_VERSION)
  return sycl::atomic_ref<int32_t, sycl::memory_order::relaxed, sycl::memory_scope::device>(*place)
      .exchange(value);
#else
  return __atomic_exchange_n(place, value, __ATOMIC_RELAXED);
#endif
}

// The elements that a member of a team takes at once.
template <class Backend, class T>
constexpr int lanes(int vectors) {
  return std::max<int>(Backend::kVectorBytes * vectors / sizeof(T), 1);
}

template <int Count>
using Lanes = std::integral_constant<int, Count>;

// A loop whose index is a constant before GCC vectorises its body.
template <int End, class Visitor>
EXACT_INLINE void each_constant(Visitor visit) {
  if constexpr (End > 1) each_constant<End - 1>(visit);
  visit(std::integral_constant<int, End - 1>{});
}

// Calls visit(Lanes, first) for runs that make up the `Most` elements from `first`, up to `end`.
template <int Most, class Visitor>
EXACT_INLINE void in_lanes(int64_t first, int64_t end, Visitor visit) {
  if constexpr (Most == 1) {
    visit(Lanes<1>{}, first);
  } else {
    if (first + Most <= end) return visit(Lanes<Most>{}, first);
    if constexpr (Most >= 8) {
      for (; first + Most / 4 <= end; first += Most / 4) visit(Lanes<Most / 4>{}, first);
    }
    for (; first < end; ++first) visit(Lanes<1>{}, first);
  }
}

// The blocks of 256 threads that a processor of a GPU must hold. A kernel can name more, lest its
// rare path take all the registers.
template <class Kernel, class = void>
inline constexpr int kLeastBlocksOf = 1;
template <class Kernel>
inline constexpr int kLeastBlocksOf<Kernel, std::void_t<decltype(Kernel::kLeastBlocks)>> =
    Kernel::kLeastBlocks;

template <class Step>
struct EachOf {
  static constexpr int kLeastBlocks = kLeastBlocksOf<Step>;

  Step step;
  int64_t count;
  int32_t width;

  template <class Team>
  EXACT_INLINE void operator()(int64_t item, const Team& team) const {
    const int64_t first = item * width;
    team.each(int(lesser(width, count - first)), [&](int i) EXACT_LAMBDA { step(first + i); });
  }
};

// Calls step(i) for each i below `count`, in any order.
template <class Backend, class Step>
void each(Backend& backend, const Step& step, int64_t count, int64_t cost) {
  const int width = kOnGpu ? 128 : std::clamp<int64_t>(16384 / std::max<int64_t>(cost, 1), 1, 1024);
  backend.teams(EachOf<Step>{step, count, width}, runs_of(count, width), {width, 0, width * cost});
}

}  // namespace exact::routines
