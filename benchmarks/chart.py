"""Draws the README's chart from the results of `jobs.py --json`. Needs matplotlib."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

# torch has no bars, as it is the line at 1.
BARS = {"exact-ops": ("reproducible()", "#0b6e4f"), "fast": ("reproducible(fast=True)", "#e0a030")}
_HEIGHT = 0.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its ending chooses the format")
    arguments = parser.parse_args()
    report = json.loads(arguments.results.read_text())
    jobs = report["jobs"]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "exact-ops", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 0.38 * len(jobs) + 1.2), layout="constrained")
    for k, (name, (label, colour)) in enumerate(BARS.items()):
        ratios = {
            y + (k - 0.5) * _HEIGHT: own[name][0]
            for y, own in enumerate(jobs.values())
            if name in own
        }
        bars = axes.barh([*ratios], [*ratios.values()], 0.9 * _HEIGHT, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=3, size=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(jobs)), [*jobs])
    axes.set(
        ylim=(len(jobs) - 0.5, -0.5),
        xlabel=f"time over plain torch's, lower is better ({report['title']})",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
