// exact_ops._referee: applies the contract to arrays. _oracle/referee.py is its only caller, and
// must pass valid addresses.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>
#include <tuple>
#include <vector>

#include "contract.h"
#include "quantize.h"

namespace referee {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

// The name of the type, the address, and the step in elements.
using Array = std::tuple<std::string, uintptr_t, int64_t>;

class Column {
 public:
  explicit Column(const Array& array)
      : type(kTypes.at(std::get<0>(array))),
        data_(reinterpret_cast<char*>(std::get<1>(array))),
        step_(std::get<2>(array) * type.bytes) {}

  uint64_t get(int64_t i) const {
    uint64_t bits = 0;
    copy(&bits, data_ + i * step_);
    return bits;
  }
  void set(int64_t i, uint64_t bits) const { copy(data_ + i * step_, &bits); }

  const Type& type;

 private:
  void copy(void* to, const void* from) const {
    switch (type.bytes) {  // a constant size makes it one move
      case 1: std::memcpy(to, from, 1); break;
      case 2: std::memcpy(to, from, 2); break;
      case 4: std::memcpy(to, from, 4); break;
      default: std::memcpy(to, from, 8);
    }
  }

  char* data_;
  int64_t step_;
};

void evaluate_integers(const Rule& rule, const std::vector<Column>& operands, const Column& out,
                       int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto cast = [&](const Column& x) {
      return integer_value(uint64_t(integer_value(x.get(i), x.type)), out.type);
    };
    const __int128 a = cast(operands[0]), b = cast(operands[1]);
    out.set(i, b == 0 ? 0 : uint64_t(rule.whole(a, b)));
  }
}

// The operands are x, scale, zero_point, and one value each for min and max.
__attribute__((flatten)) void evaluate_codes(const std::vector<Column>& operands, const Column& out,
                                             int64_t count) {
  const auto real = [&](int k, int64_t i) {
    return real_value(operands.at(k).get(i), operands[k].type);
  };
  const bool is_float = out.type.kind == Type::floating;
  const auto bound = [&](int k) -> int64_t {
    return is_float ? rank_of_nearest(real(k, 0), out.type.format)
                    : nearest_integer(real(k, 0), integer(1));
  };
  const int64_t least = bound(3), most = bound(4);
  if (least > most) throw std::invalid_argument("quantize: min must not exceed max");
  for (int64_t i = 0; i < count; ++i) {
    const __int128 zero_point = integer_value(operands[2].get(i), operands[2].type);
    out.set(i, is_float ? float8_code(real(0, i), real(1, i), out.type.format, least, most)
                        : integer_code(real(0, i), real(1, i), zero_point, least, most));
  }
}

// `own` is the type of the op's result. A narrower `out` is rounded straight from the real value.
__attribute__((flatten)) void evaluate_reals(const std::string& op,
                                             const std::vector<Column>& operands, const Type& own,
                                             const Column& out, int64_t count) {
  const Rule& rule = kRules.at(op);
  const Format compute = kTypes.at(own.bytes == 8 ? "float64" : "float32").format;
  bool all_integers = true, all_of_result_type = true;
  for (const Column& operand : operands) {
    all_integers &= operand.type.kind != Type::floating;
    all_of_result_type &= &operand.type == &own;
  }
  const bool exact_operands = all_integers && (op == "div" || op == "reciprocal");
  const bool is_formula = op == "lerp" || op == "addcdiv" || op == "addcmul";
  // For 16-bit operands the kernels round twice, and claim that it equals this one rounding.
  const bool rounds_straight =
      &out.type != &own || exact_operands || op == "fma" || (all_of_result_type && !is_formula);

  for (int64_t i = 0; i < count; ++i) {
    Real x[4];
    for (size_t k = 0; k < operands.size(); ++k) {
      x[k] = real_value(operands[k].get(i), operands[k].type);
      if (!exact_operands && !all_of_result_type) x[k] = round(x[k], compute);
    }
    const Real result = rule.real(x, compute);
    out.set(i, encode(rounds_straight ? result : round(result, compute), out.type.format));
  }
}

void evaluate(const std::string& op, const std::vector<Array>& arrays, const Array& result,
              int64_t count, const std::string& own_type) {
  const std::vector<Column> operands(arrays.begin(), arrays.end());
  const Column out(result);
  if (op == "quantize") return evaluate_codes(operands, out, count);
  const Rule& rule = kRules.at(op);
  if (operands.size() != rule.arity) throw std::invalid_argument(op + ": wrong number of operands");
  if (out.type.kind == Type::floating)
    return evaluate_reals(op, operands, kTypes.at(own_type), out, count);
  if (!rule.whole) throw std::invalid_argument(op + " has no integer results");
  evaluate_integers(rule, operands, out, count);
}

}  // namespace
}  // namespace referee

PYBIND11_MODULE(_referee, module) {
  module.def("evaluate", &referee::evaluate, pybind11::call_guard<pybind11::gil_scoped_release>());
}
