"""The kernel of `accumulate`, against the contract's formula in Python's integers."""

import math
from fractions import Fraction

import pytest
import torch
from sum_oracle import binned_sum, real_sum

import exact_ops
from support import assert_same_bits, each, specials

SHORT = [torch.float32, torch.bfloat16, torch.float16]


def added(parts, count, dtype):
    out = parts[0].new_empty(3 if dtype is torch.int32 else 1, parts[0].shape[1], dtype=dtype)
    torch.ops.exact._binned_sum_into(parts, count, out)
    return out


def hard_terms(rows, dtype, columns=1100):
    """Any bits; magnitudes within 2^70; ties at every scale; cancellation; special values."""
    generator = torch.Generator().manual_seed(rows)

    def draw(least, most, shape=(rows, columns // 5)):
        return torch.randint(least, most, shape, generator=generator)

    anything = draw(-(2**31), 2**31).int().view(torch.float32)
    scales = 2.0 ** (draw(-150, 58, (columns // 5,)) + draw(0, 70)).double()
    near = (torch.randn(scales.shape, generator=generator) * scales).float()
    ties = (draw(-3, 4) * scales / 2).float()
    cancelling = near.clone()
    cancelling[-1] = -near.gather(0, near.abs().argmax(0, True))[0]
    unusual = specials(dtype)[draw(0, len(specials(dtype)))].float()
    return torch.cat([anything, near, ties, cancelling, unusual], 1).to(dtype)


@each("dtype", SHORT)
@pytest.mark.parametrize(("rows", "count"), [(1, 1), (2, 2), (5, 255), (4, 256), (6, 8191)])
def test_the_formula(target, dtype, rows, count):
    terms = hard_terms(rows, dtype)
    for result in {dtype, torch.float32}:
        found = added([terms.to(target)], count, result)[0]
        assert_same_bits(found, binned_sum(terms, count, result), any_nan=True)


@each("count", [7, 600, 1500, 3000, 8191])
def test_order_and_grouping_change_no_bit(target, count):
    terms = hard_terms(7, torch.float32).to(target)
    wanted = added([terms], count, torch.int32)
    running = added([terms[:0]], count, torch.int32)
    for row in (3, 6, 0, 5, 1, 4, 2):
        torch.ops.exact._binned_sum_into([running, terms[row, None]], count, running)
    groups = [added([x], count, torch.int32) for x in terms.flip(0).split([2, 4, 1])]
    assert torch.equal(running, wanted)
    assert torch.equal(added([torch.cat(groups)], count, torch.int32), wanted)


@each("count", [255, 511, 8191])
def test_no_bin_overflows_at_the_most_terms(target, count):
    """Each power of two is half the unit of some bin, and the float below it fills the high one."""
    powers = 2.0 ** torch.arange(-30.0, -7)
    row = torch.cat([powers, powers.nextafter(powers * 0), powers * 3])
    row = torch.cat([row, -row, torch.tensor([math.inf, -math.inf, math.nan])])
    sums = added([row.to(target).repeat(count, 1)], count, torch.int32)
    assert_same_bits(added([sums], count, torch.float32)[0], (row.double() * count).float(), True)


def test_the_error_bound_and_that_ordinary_sums_are_correctly_rounded():
    terms = hard_terms(9, torch.float32)[:, 220:880].contiguous()
    for column, found in zip(terms.T.tolist(), added([terms], 9, torch.float32)[0].tolist()):
        if math.isfinite(found):
            bound = 9 * 2.0**-45 * max(map(abs, column)) + max(math.ulp(found) * 2**28, 2.0**-150)
            assert abs(Fraction(found) - sum(map(Fraction, column))) <= bound
    normal = torch.randn(16, 2000, generator=torch.Generator().manual_seed(0))
    assert_same_bits(added([normal], 16, torch.float32)[0], real_sum(normal))


def test_bad_operands_are_refused():
    x, out = torch.ones(2, 4), torch.zeros(1, 4)
    for parts, count, cause in [
        ([x], 8192, "too many terms"),
        ([x[:, :3]], 2, "one length"),
        ([torch.ones(4, 2).T], 2, "contiguous"),
        ([x.double()], 2, "float32 terms"),
        ([x.int()], 2, "rows of sums"),
        ([x, x], 4, "one part of each kind"),
    ]:
        with pytest.raises(RuntimeError, match=f"{exact_ops.__name__}.distributed.*{cause}"):
            torch.ops.exact._binned_sum_into(parts, count, out)
    assert not out.any()
