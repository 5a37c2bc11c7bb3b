// The functions' arithmetic, on a type Real that is a double (scalar.h) or a vector of them
// (cpu/lanes.inc). Operands are float32 values. Each function has:
//
// - `estimate`, within a relative kError of the real result. If both ends of that interval round
//   alike, as they do for all but one operand in several thousand, the work is done. It serves
//   every operand, infinities and NaNs too. Where the result is out of float32's range, so is the
//   estimate.
// - `accurate`, in pairs of doubles, for the other operands. It may give anything for the rest.
//
// With one operand, no result is so near a midpoint that `accurate` misplaces it: `verify --full`
// tries them all. power.inc has an argument of its own.
//
// The errors of single roundings, 2^-53 each, are left out of the bounds unless they are magnified.

template <Name>
struct Function;

// clang-format off
#include "pair.inc"
#include "exponentials.inc"
#include "logarithms.inc"
#include "trigonometry.inc"
#include "gaussian.inc"
#include "power.inc"
// clang-format on
