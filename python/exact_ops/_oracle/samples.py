"""Seeded test values, above all near the limits of a dtype, which random inputs rarely hit."""

from __future__ import annotations

import torch
from torch import Tensor

# Bits of precision and of exponent, and the integer type of the same width.
FORMATS = {
    torch.float16: (11, 5, torch.int16),
    torch.bfloat16: (8, 8, torch.int16),
    torch.float32: (24, 8, torch.int32),
    torch.float64: (53, 11, torch.int64),
}


def cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To a float, by way of float32, which torch takes or not by version and processor."""
    return values.to(torch.promote_types(dtype, torch.float32)).to(dtype)


class Sampler:
    """Draws CPU tensors of `count` elements that are the same on every machine."""

    def __init__(self, count: int, seed: int = 0) -> None:
        self.count = count
        self._generator = torch.Generator().manual_seed(seed)

    def between(self, low: int, high: int) -> Tensor:
        """Integers from `low` up to and including `high`."""
        return torch.randint(low, high + 1, (self.count,), generator=self._generator)

    def one_of(self, *choices: Tensor) -> Tensor:
        which = self.between(0, len(choices) - 1)
        return torch.stack(choices).gather(0, which[None])[0]

    def normal(self, dtype: torch.dtype) -> Tensor:
        return cast(torch.randn(self.count, dtype=torch.float64, generator=self._generator), dtype)

    def _noise(self) -> Tensor:
        return self.between(-(2**31), 2**31 - 1) << 32 | self.between(0, 2**32 - 1)

    def patterns(self, dtype: torch.dtype) -> Tensor:
        """Uniform over all bit patterns."""
        return self._noise().to(FORMATS[dtype][2] if dtype in FORMATS else dtype).view(dtype)

    def _pattern(self, width: int) -> Tensor:
        """Runs of ones, lone bits, short numbers and noise, and their complements."""
        first, second = (1 << self.between(0, width) for _ in range(2))
        noise = self._noise()
        pattern = self.one_of(first - second, first | second, noise & -first, noise, noise * 0)
        return (pattern ^ self.between(-1, 0)) & (2**width - 1)

    def floats(self, dtype: torch.dtype, exponents: Tensor) -> Tensor:
        """Numbers of either sign with patterned significands, at these unbiased exponents."""
        precision, exponent_bits, integer = FORMATS[dtype]
        field = (exponents + 2 ** (exponent_bits - 1) - 1).clamp(0, 2**exponent_bits - 1)
        sign = self.between(0, 1) << precision + exponent_bits - 1
        return (
            (sign | field << precision - 1 | self._pattern(precision - 1)).to(integer).view(dtype)
        )

    def structured(self, dtype: torch.dtype) -> Tensor:
        """Any value of the type, but mostly near its edges: zeros, subnormals, overflow and NaN."""
        if dtype is torch.bool:
            return self.between(0, 1).bool()
        if not dtype.is_floating_point:
            width = torch.iinfo(dtype).bits
            near_power = (1 << self.between(0, width - 1)) + self.between(-2, 2)
            shortened = self._noise() >> self.between(64 - width, 63)
            values = self.one_of(near_power, shortened, self._pattern(width - 2))
            return (values * (self.between(0, 1) * 2 - 1)).to(dtype)
        precision, exponent_bits, _ = FORMATS[dtype]
        limit = 2 ** (exponent_bits - 1)
        edges = torch.tensor([1 - limit, -limit // 2, -precision, 0, precision, limit // 2, limit])
        exponents = self.one_of(
            edges[self.between(0, len(edges) - 1)] + self.between(-2, 2),
            self.between(-precision - 2, precision + 2),
            self.between(-limit, limit),
        )
        return self.floats(dtype, exponents)

    def nudged(self, values: Tensor) -> Tensor:
        """The values, or their next neighbours. A NaN stays, as its bits vary with the CPU."""
        integer = FORMATS[values.dtype][2] if values.is_floating_point() else values.dtype
        steps = self.between(-1, 1).masked_fill(values.isnan(), 0).to(integer)
        return (values.view(integer) + steps).view(values.dtype)
