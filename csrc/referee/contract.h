// The numerical contract: what each op gives for one element's operands.
#pragma once

#include <map>
#include <string>

#include "arithmetic.h"

namespace referee {

struct Type {
  enum Kind { boolean, unsigned_integer, signed_integer, floating } kind;
  int bytes;
  Format format;
};

inline const std::map<std::string, Type> kTypes = {
    {"bool", {Type::boolean, 1, {}}},
    {"uint8", {Type::unsigned_integer, 1, {}}},
    {"uint64", {Type::unsigned_integer, 8, {}}},
    {"int8", {Type::signed_integer, 1, {}}},
    {"int16", {Type::signed_integer, 2, {}}},
    {"int32", {Type::signed_integer, 4, {}}},
    {"int64", {Type::signed_integer, 8, {}}},
    // For quantize's results alone: e4m3fn has no infinity.
    {"float8_e4m3fn", {Type::floating, 1, {4, 4}}},
    {"float8_e5m2", {Type::floating, 1, {3, 5}}},
    {"float16", {Type::floating, 2, {11, 5}}},
    {"bfloat16", {Type::floating, 2, {8, 8}}},
    {"float32", {Type::floating, 4, {24, 8}}},
    {"float64", {Type::floating, 8, {53, 11}}},
};

// The integer of this type that the low bits stand for.
inline __int128 integer_value(uint64_t bits, const Type& type) {
  const int unused = 64 - 8 * type.bytes;
  if (type.kind == Type::boolean) return bits != 0;
  if (type.kind == Type::unsigned_integer) return bits << unused >> unused;
  return int64_t(bits << unused) >> unused;
}

inline Real real_value(uint64_t bits, const Type& type) {
  return type.kind == Type::floating ? decode(bits, type.format)
                                     : integer(integer_value(bits, type));
}

struct Rule {
  size_t arity;
  // The result before its last rounding; earlier steps round to `compute`.
  Real (*real)(const Real* x, Format compute);
  // For an integer result and a nonzero divisor; null if the op has no such form.
  __int128 (*whole)(__int128 a, __int128 b);
};

inline Real fused(Real a, Real b, Real c) { return sum(product(a, b), c); }

inline Real lerp(const Real* x, Format compute) {
  const Real start = x[0], end = x[1], weight = x[2];
  const Real difference = round(sum(end, -start), compute);
  if (weight.is_zero() || (weight.kind == Real::finite && weight.magnitude() < 0)) {
    return fused(weight, difference, start);
  }
  return fused(-difference, round(sum(integer(1), -weight), compute), end);
}

inline Real addcdiv(const Real* x, Format compute) {
  return fused(x[3], round(quotient(x[1], x[2]), compute), x[0]);
}

inline Real addcmul(const Real* x, Format compute) {
  if (sum(x[3], integer(-1)).is_zero()) return fused(x[1], x[2], x[0]);
  return fused(x[3], round(product(x[1], x[2]), compute), x[0]);
}

inline __int128 floor_of(__int128 a, __int128 b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <Real (*Operation)(Real, Format)>
Real unary(const Real* x, Format compute) {
  return Operation(x[0], compute);
}

template <Real (*Operation)(Real, Real)>
__attribute__((flatten)) Real binary(const Real* x, Format) {
  return Operation(x[0], x[1]);
}

inline const std::map<std::string, Rule> kRules = {
    {"div", {2, binary<quotient>, nullptr}},
    {"floor_divide", {2, binary<floored_quotient>, floor_of}},
    {"trunc_divide", {2, binary<truncated_quotient>, [](__int128 a, __int128 b) { return a / b; }}},
    {"remainder",
     {2, binary<floored_remainder>, [](__int128 a, __int128 b) { return a - b * floor_of(a, b); }}},
    {"fmod", {2, binary<truncated_remainder>, [](__int128 a, __int128 b) { return a % b; }}},
    {"reciprocal", {1, [](const Real* x, Format) { return quotient(integer(1), x[0]); }, nullptr}},
    {"sqrt", {1, unary<square_root>, nullptr}},
    {"rsqrt", {1, unary<reciprocal_root>, nullptr}},
    {"fma", {3, [](const Real* x, Format) { return fused(x[0], x[1], x[2]); }, nullptr}},
    {"lerp", {3, lerp, nullptr}},
    {"addcdiv", {4, addcdiv, nullptr}},
    {"addcmul", {4, addcmul, nullptr}},
};

}  // namespace referee
