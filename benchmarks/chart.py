"""Draws the README's chart from `throughput.py --suites core wider --json`. Needs matplotlib."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"exact-ops": "#0b6e4f", "torch": "#9aa5b1", "torch.compile": "#e0a030"}
SHOWN = (
    ("div", "float32"),
    ("div by a number", "float32"),
    ("div per row", "bfloat16"),
    ("div, one operand transposed", "float32"),
    ("div by a float32 per row", "bfloat16"),
    ("reciprocal", "float32"),
    ("rsqrt", "float32"),
    ("floor_divide", "bfloat16"),
    ("div", "int64"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its ending chooses the format")
    arguments = parser.parse_args()
    report = json.loads(arguments.results.read_text())
    by_case = {(row["case"], row["dtype"]): row for row in report["results"]}

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 6), layout="constrained")
    for place, (name, colour) in enumerate(COLOURS.items()):
        results = [by_case[case][name] for case in SHOWN]
        positions = [row + 0.28 * (place - 1) for row in range(len(SHOWN))]
        bars = axes.barh(
            positions, [x["of_bandwidth"] for x in results], 0.26, color=colour, label=name
        )
        labels = [f"{100 * x['wrong']:.2g}% wrong" if x["wrong"] else "exact" for x in results]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(SHOWN)), [f"{name}\n{dtype}" for name, dtype in SHOWN], fontsize=9)
    axes.set(xlabel="speed, as a share of memory bandwidth", title=report["title"])
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(COLOURS), frameon=False)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
