"""Prints docs/covered.md, from the table that `reproducible()` runs on."""

import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from exact_ops._reproducible import autocast
from exact_ops._reproducible.rules import complex_numbers, float64, sparse, unchanged
from exact_ops._reproducible.rules.table import COMPLEX, FLOAT64, SPARSE, TABLE

INTRODUCTION = """\
# The ops that reproducible() covers

`python tools/list_covered_ops.py > docs/covered.md` writes this page.

The names are aten's. A rule also serves an op's in-place, `out=` and `_foreach_` forms. Views are
covered, and so is any op that torch makes of covered ones, such as `cross_entropy` or `normalize`.

Each written step is an [exact op](contract.md) or an IEEE operation, rounded to float32 unless
it says float64. The last is then stored in the result's dtype. float64 tensors take all steps
in float64, with the [wide functions](wide_functions.md). Float64, complex and sparse tensors have
sections of their own for the ops in which they differ.
`g` is the result's gradient. An op without a rule for its backward has torch's derivative,
whose steps go through this table."""
REFUSED_SAMPLES = Path(__file__).parents[1] / "tests/data/refused_ops.txt"
REFUSED = """
## What is refused

Complex factorisations and convolutions, and the complex and sparse ops that have no row above.
So is what torch has added since 2.13, such as `linalg.polar` and bicubic `grid_sample` of volumes.
Among the float ops of torch 2.13's own test samples, by their names there:

"""
AUTOCAST = {
    "lower": "cast to autocast's dtype",
    "float32": "cast to float32",
    "float32 unless given": "cast to float32, unless `dtype` is given",
    "widest": "cast to float32 if the operands' dtypes differ",
    "refused": "raises",
}


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def print_table(title, heading, rows):
    print(f"\n## {title}\n\n| ops | {heading} |\n| --- | --- |")
    for text, names in rows.items():
        print(f"| {listed(names)} | {text} |")


def main():
    topics = defaultdict(lambda: defaultdict(list))
    for name, rule in TABLE.items():
        if rule.run is None:
            text = "moves values, of any dtype" if rule.takes_any else "has one possible result"
            topics[unchanged.__doc__][text].append(name)
        else:
            text = " ".join(rule.run.__doc__.split())
            topics[sys.modules[rule.run.__module__].__doc__][text].append(name)
    for variant, module in ((FLOAT64, float64), (COMPLEX, complex_numbers), (SPARSE, sparse)):
        for name, rule in variant.rules.items():
            is_own = rule.run and rule.run.__module__ == module.__name__
            text = " ".join(rule.run.__doc__.split()) if is_own else "As for real tensors."
            topics[module.__doc__][text].append(name)
    print(INTRODUCTION)
    for title, rows in topics.items():
        print_table(title.rstrip("."), "result", rows)
    policies = autocast.POLICIES.items()
    rows = {text: [name for name, own in policies if own == key] for key, text in AUTOCAST.items()}
    print_table("Autocast", "operands", rows)
    print(REFUSED + textwrap.fill(listed(REFUSED_SAMPLES.read_text().split()), 110))


if __name__ == "__main__":
    main()
