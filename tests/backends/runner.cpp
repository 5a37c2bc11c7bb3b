// The torch-free core as a program, for the tests that build it another way: for another CPU, or
// with a planted bug.
//
// usage: runner OP OPERAND_DTYPE RESULT_DTYPE ARITY COUNT < operands > results
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "cpu/run.h"
#include "layout/kernel_choice.h"
#include "math/ops.h"

using namespace exact;

int main(int, char** arguments) {
  std::map<std::string, KernelId> ops;
  for_each_pointwise_family([&](auto family) {
    for (const Operator& op : family.kOperators) ops[op.name] = op.kernel;
  });
#define X(name, Type) {#name, DType::name},
  const std::map<std::string, DType> dtypes = {EXACT_DTYPES(X)};
#undef X
  const DType operand = dtypes.at(arguments[2]), result = dtypes.at(arguments[3]);
  const int64_t count = std::stoll(arguments[5]), stride = 1;

  std::vector<char> buffers[kMaxInputs], out(count * size_of(result));
  Inputs inputs;
  for (; inputs.count < std::stoi(arguments[4]); ++inputs.count) {
    std::vector<char>& buffer = buffers[inputs.count];
    buffer.resize(count * size_of(operand));
    if (std::fread(buffer.data(), buffer.size(), 1, stdin) != 1) return 1;
    inputs.views[inputs.count] = {buffer.data(), operand, 1, &count, &stride, true};
  }

  const KernelChoice choice(ops.at(arguments[1]), result, inputs);
  const View destination{out.data(), result, 1, &count, &stride, true};
  cpu::run(make_plan(choice.kernel, result, destination, choice.inputs), true,
           [](int64_t tiles, int64_t, cpu::Task task, void* context) { task(0, tiles, context); });
  return std::fwrite(out.data(), out.size(), 1, stdout) != 1;
}
