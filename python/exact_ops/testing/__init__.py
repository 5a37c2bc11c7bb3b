"""Judges any tensor or kernel against the referee, which shares no code with the ops.

An op is given by name, or as the torch or exact_ops function, and is followed by its arguments:

>>> print(exact_ops.testing.judge(x * (1 / y), "div", x, y))
>>> print(exact_ops.testing.judge_kernel(lambda x, y: x * (1 / y), "div"))
"""

from ._invariances import Invariance, Invariances, invariances
from ._judge import assert_exact, expected, judge
from ._kernels import edge_cases, hard_cases, judge_kernel, random_bits
from ._verdict import Offender, Verdict

__all__ = [
    "Invariance",
    "Invariances",
    "Offender",
    "Verdict",
    "assert_exact",
    "edge_cases",
    "expected",
    "hard_cases",
    "invariances",
    "judge",
    "judge_kernel",
    "random_bits",
]
