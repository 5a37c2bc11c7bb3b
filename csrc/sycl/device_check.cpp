#include "device_check.h"

#include <iomanip>
#include <memory>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <unordered_set>

#include "../math/arithmetic/family.h"
#include "kernels.h"

namespace exact::xpu {
namespace {

// float32 bits: the operands, then the correctly rounded result.
constexpr uint32_t kQuotients[][3] = {
    // As near a midpoint as a quotient gets, below and above; a * (1 / b) misses each.
    {0x4006ba2a, 0x3fa265b1, 0x3fd461a8},
    {0x403b808a, 0x3fc14c35, 0x3ff8530e},
    {0x4010962e, 0x3fc42e3d, 0x3fbcac8a},
    {0x3fee3f5e, 0x3fe19699, 0x3f872ed4},
    {0x3fc4c504, 0x3fb8c0c9, 0x3f885344},
    {0x401a1742, 0x3f9ef2a5, 0x3ff82d6a},
    {0x40167f5f, 0x3fcda98f, 0x3fbb5549},
    {0x40392161, 0x3fcefbc9, 0x3fe4f8c4},
    // A subnormal dividend, divisor, reciprocal and quotient.
    {0x000116c2, 0x40400000, 0x00005ceb},
    {0x0da24260, 0x00001be0, 0x51ba454f},
    {0x7ee1b1e6, 0x7f61b1e6, 0x3f000000},
    {0x3f800000, 0x7f61b1e6, 0x00244bfa},
    // Fast math assumes that there is no infinity and no NaN.
    {0x3f800000, 0x80000000, 0xff800000},
    {0x00000000, 0x00000000, 0x7fffffff},
};

constexpr uint32_t kRoots[][2] = {
    // Just below a midpoint,
    {0x3f800001, 0x3f800000},
    {0x3fb0c6c3, 0x3f966c8b},
    {0x40551dbf, 0x3fe99374},
    {0x407fffff, 0x3fffffff},
    // and just above one.
    {0x3f925859, 0x3f88dd94},
    {0x3ffc114a, 0x3fb39fa6},
    {0x405ae03b, 0x3fecb617},
    {0x406e9372, 0x3ff7226d},
    // A subnormal and a negative operand.
    {0x000116c2, 0x1e3ce4e7},
    {0xbf800000, 0x7fffffff},
};

[[noreturn]] void refuse(const sycl::device& device, const char* name, const uint32_t* operands,
                         int arity, uint32_t result) {
  std::ostringstream text;
  text << device.get_info<sycl::info::device::name>() << " does not round correctly: in float32 "
       << "bits, " << name << std::hex << std::setfill('0');
  for (int k = 0; k < arity; ++k) text << (k ? ", " : "(") << std::setw(8) << operands[k];
  text << ") gave " << std::setw(8) << result << ", not " << std::setw(8) << operands[arity]
       << ". Look for fast-math or flush-to-zero options in the SYCL_PROGRAM_* and IGC_* "
          "variables and in the build's flags, or update the driver";
  throw std::runtime_error(text.str());
}

// Runs the op's own kernel on the columns of a copy of the table, with the last one as `out`.
template <int Rows, int Columns>
void check(sycl::queue& queue, Arithmetic::Index index, const uint32_t (&cases)[Rows][Columns]) {
  const Operator& op = Arithmetic::kOperators[index];
  constexpr int kArity = Columns - 1;
  uint32_t table[Rows][Columns] = {};
  for (int row = 0; row < Rows; ++row) std::copy_n(cases[row], kArity, table[row]);

  const auto release = [&](char* memory) { sycl::free(memory, queue); };
  const std::unique_ptr<char, decltype(release)> memory(
      sycl::malloc_device<char>(sizeof(table), queue), release);
  if (!memory) throw std::runtime_error("out of memory while checking the device");
  const int64_t size = Rows, stride = Columns;
  const auto column = [&](int k) {
    return View{memory.get() + k * sizeof(float), DType::float32, 1, &size, &stride, false};
  };
  Inputs inputs;
  for (; inputs.count < kArity; ++inputs.count) inputs.views[inputs.count] = column(inputs.count);

  queue.memcpy(memory.get(), table, sizeof(table)).wait();
  const Plan plan = make_plan(op.kernel, DType::float32, column(kArity), inputs);
  kernel_table[plan](plan, queue);
  queue.memcpy(table, memory.get(), sizeof(table)).wait();
  for (int row = 0; row < Rows; ++row) {
    if (table[row][kArity] != cases[row][kArity])
      refuse(queue.get_device(), op.name, cases[row], kArity, table[row][kArity]);
  }
}

}  // namespace

void require_exact_device(const sycl::queue& queue) {
  static std::mutex mutex;
  // Never destroyed: at exit the SYCL runtime may be gone first.
  static auto& passed = *new std::unordered_set<sycl::device>;
  const sycl::device device = queue.get_device();
  const std::lock_guard lock(mutex);
  if (passed.count(device)) return;
  // The caller's queue may be busy, or be recording a graph.
  sycl::queue own(queue.get_context(), device, sycl::property::queue::in_order());
  check(own, Arithmetic::div, kQuotients);
  check(own, Arithmetic::sqrt, kRoots);
  passed.insert(device);
}

}  // namespace exact::xpu
