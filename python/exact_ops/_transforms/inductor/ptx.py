"""Exact steps in Inductor's Triton back end, as PTX.

Triton's own division is approximate, and its library calls flush subnormals.
"""

from __future__ import annotations

import struct

import torch

from ..._core.torch_private import inductor_ops as ops
from .arithmetic import Arithmetic, Value

_REGISTERS = {torch.float32: "f", torch.float64: "d", torch.int32: "r", torch.int64: "l"}


class PtxArithmetic(Arithmetic):
    def _asm(self, text: str, *inputs: Value, dtype: torch.dtype | None = None) -> Value:
        """In the text, $0 is the result, $1 the first input, and `.F` the float type."""
        dtype = dtype or self.dtype
        return ops.inline_asm_elementwise(
            *inputs,
            asm="{ " + " ".join(text.replace(".F", f".f{self.width}").split()) + " }",
            constraints="=" + ",".join(_REGISTERS[dtype] * (1 + len(inputs))),
            dtype=dtype,
        )

    def _literal(self, number: float) -> str:
        letter = _REGISTERS[self.dtype]
        return f"0{letter}{struct.pack('>' + letter, number).hex()}"

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._asm("fma.rn.F $0, $1, $2, $3;", a, b, c)

    def neg(self, a: Value) -> Value:
        return self._asm("neg.F $0, $1;", a)

    def floor(self, a: Value) -> Value:
        return self._asm("cvt.rmi.F.F $0, $1;", a)

    def truncating_div(self, a: Value, b: Value) -> Value:
        return self._asm(f"div.s{self.width} $0, $1, $2;", a, b, dtype=self.integer)

    # div and sqrt avoid the slow subroutine that PTX calls for a zero, as csrc/math/portable.h
    # does.
    def div(self, a: Value, b: Value) -> Value:
        small = self._literal(2.0**-30 if self.width == 32 else 2.0**-60)
        text = f"""
            .reg .pred zero; .reg .F q;
            setp.eq.F zero, $1, {self._literal(0)}; selp.F q, {small}, $1, zero;
            div.rn.F q, q, $2; @zero mul.rn.F q, q, $1; mov.F $0, q;"""
        return self._asm(text, a, b)

    def div_of_bfloat16(self, a: Value, b: Value) -> Value:
        # A quotient of 8-bit significands is a relative 2^-17 or more from any midpoint, unless it
        # is a subnormal tie, which a reciprocal that is good to half an ulp hits exactly. So with
        # one divisor for each row, an element costs two multiplications, as in Triton's inexact
        # division.
        one = self._literal(1)
        text = f"""
            .reg .pred huge, tiny, special; .reg .F size, scale, b, estimate, e, r, a;
            abs.F size, $2;
            setp.gt.F huge, size, {self._literal(2.0**126)};
            selp.F scale, {self._literal(0.25)}, {one}, huge;
            setp.lt.F tiny, size, {self._literal(2.0**-126)};
            selp.F scale, {self._literal(2.0**24)}, scale, tiny;
            mul.rn.F b, $2, scale; rcp.approx.ftz.F estimate, b; neg.F b, b;
            fma.rn.F e, b, estimate, {one}; fma.rn.F r, e, estimate, estimate;
            setp.nan.F special, r, r; selp.F r, estimate, r, special;
            mul.rn.F a, $1, scale; mul.rn.F $0, a, r;"""
        return self._asm(text, a, b)

    def sticky_quotient(self, a: Value, b: Value) -> Value:
        # The native kernel's steps. Those that depend only on `b` are separate statements, so that
        # the compiler can do them once for each row.
        factor = self._asm(
            """.reg .b32 t; mov.b32 t, $1; not.b32 t, t; and.b32 t, t, 0x60000000;
            or.b32 t, t, 0x10000000; mov.b32 $0, t;""",
            b,
        )
        a, b = self.mul(a, factor), self.mul(b, factor)
        inverse = self._asm("rcp.approx.ftz.F $0, $1;", b)
        estimate = self.mul(a, self.mul(inverse, self.constant(1 + 2.0**-21)))
        short = self.from_bits(ops.bitwise_and(self.bits(estimate), self.whole(-32)))
        excess = self.fma(self.neg(self.abs(short)), self.abs(b), self.abs(a))
        gain = self.mul(self.abs(inverse), self.constant(2.0**64))
        side = self._asm(f"fma.rn.sat.F $0, $1, $2, {self._literal(0.5)};", excess, gain)
        return self.mul(short, self.fma(side, self.constant(2.0**-21), self.constant(1 - 2.0**-22)))

    def sqrt(self, a: Value) -> Value:
        text = f"""
            .reg .pred zero; .reg .F root;
            setp.eq.F zero, $1, {self._literal(0)}; selp.F root, {self._literal(1)}, $1, zero;
            sqrt.rn.F root, root; selp.F $0, $1, root, zero;"""
        return self._asm(text, a)

    def rsqrt(self, a: Value) -> Value:
        # The quick path of csrc/math/arithmetic/rsqrt.h, for float32. Where that cannot decide the
        # rounding, float64 does.
        slack = self._literal(2.0**-41)
        text = f"""
            .reg .pred open, special; .reg .f64 wide;
            .reg .F y, minus_y, ay, error, e, half, low, high;
            rsqrt.approx.F y, $1; neg.F minus_y, y;
            mul.rn.F ay, $1, y; fma.rn.F error, $1, minus_y, ay;
            fma.rn.F e, ay, minus_y, {self._literal(1)}; fma.rn.F e, error, y, e;
            mul.rn.F half, y, {self._literal(0.5)};
            sub.rn.F low, e, {slack}; fma.rn.F low, half, low, y;
            add.rn.F high, e, {slack}; fma.rn.F high, half, high, y;
            setp.lt.F open, low, high; @!open bra SETTLED;
            cvt.f64.F wide, $1; sqrt.rn.f64 wide, wide; rcp.rn.f64 wide, wide;
            cvt.rn.F.f64 low, wide;
            SETTLED: setp.nan.F special, low, low; selp.F $0, y, low, special;"""
        return self._asm(text, a)

    def fmod_of_magnitudes(self, a: Value, b: Value) -> Value:
        # Long division: each pass scales the divisor up until the quotient is below 2^(p - 1).
        text = f"""
            .reg .pred more, none; .reg .F rest, divisor, next, digit;
            mov.F rest, $1;
            PASS: mov.F divisor, $2;
            SCALE: mul.rn.F next, divisor, {self._literal(2.0 ** (self.precision - 1))};
            setp.le.F more, next, rest; setp.gt.and.F more, next, divisor, more;
            @more mov.F divisor, next; @more bra SCALE;
            div.rn.F digit, rest, divisor; cvt.rmi.F.F digit, digit; neg.F digit, digit;
            setp.eq.F none, digit, {self._literal(0)}; @!none fma.rn.F rest, digit, divisor, rest;
            setp.lt.F more, rest, {self._literal(0)}; @more add.rn.F rest, rest, divisor;
            setp.gt.F more, divisor, $2; @more bra PASS;
            mov.F $0, rest;"""
        return self._asm(text, a, b)

    def fma_to_odd(self, a: Value, b: Value, c: Value) -> Value:
        text = """
            .reg .pred odd; .reg .b32 down, up, last;
            fma.rm.F down, $1, $2, $3; fma.rp.F up, $1, $2, $3;
            and.b32 last, down, 1; setp.ne.b32 odd, last, 0; selp.F $0, down, up, odd;"""
        return self._asm(text, a, b, c)

    def round_to_16_bits(self, a: Value, dtype: torch.dtype) -> Value:
        if dtype is torch.float16:
            return self._asm(".reg .f16 h; cvt.rn.f16.F h, $1; cvt.F.f16 $0, h;", a)
        # A pair of bfloat16 whose lower half is zero is the float32 of its upper half.
        return self._asm(
            ".reg .b32 pair; cvt.rn.bf16x2.F pair, $1, 0f00000000; mov.b32 $0, pair;", a
        )
