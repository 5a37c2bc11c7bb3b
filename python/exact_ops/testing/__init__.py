"""Judges any tensor against the referee, which works in integer arithmetic alone.

An op is given by name, or as the torch or exact_ops function, and is followed by its arguments:

>>> print(exact_ops.testing.judge(x * (1 / y), "div", x, y))
"""

from ._judge import Offender, Verdict, assert_exact, expected, judge

__all__ = ["Offender", "Verdict", "assert_exact", "expected", "judge"]
