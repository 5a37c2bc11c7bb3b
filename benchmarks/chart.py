"""Draws the README's chart from the results of `whole_model.py --json`. Needs matplotlib.

Each dtype has a column: above, the times as multiples of torch's, and below, the invariances.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

CASES = {
    "prefill": "prefill",
    "train": "forward and\nbackward",
    "decode": "decode",
    "graphs": "decode in\nCUDA graphs",
    "matmul": "one matmul",
}
# torch has no bars, as it is the line at 1.
COLOURS = {
    "exact-ops": "#0b6e4f",
    "compiled": "#5cb88f",
    "deterministic": "#9aa5b1",
    "batch_invariant_ops": "#e0a030",
    "RepDL": "#7b6fb0",
}
_LABELS = {"deterministic": "torch, deterministic", "compiled": "exact-ops, compiled"}
_YES, _NO, _FAINT = "#0b6e4f", "#b3382c", "#6b7280"
_INCHES_A_BAR, _INCHES_A_ROW = 0.17, 0.22

Row = dict[str, Any]


def draw_times(axes: Any, rows: Sequence[Row], names: Sequence[str]) -> None:
    height = 0.85 / len(names)
    for place, row in enumerate(rows):
        base = row["contestants"]["torch"].get("seconds")
        for k, name in enumerate(names):
            y = place + height * (k - (len(names) - 1) / 2)
            ratio = row["contestants"][name].get("seconds", 0) / base if base else 0
            axes.barh(y, ratio, 0.9 * height, color=COLOURS[name], label=_LABELS.get(name, name))
            axes.annotate(
                f"{ratio:.{int(ratio < 10)}f}" if ratio else "cannot run",
                (ratio, y),
                (3, 0),
                textcoords="offset points",
                va="center_baseline",
                color="black" if ratio else _FAINT,
                size=8,
                weight="bold" if name == "exact-ops" else "normal",
                bbox={"color": "white", "pad": 0},
            )
    axes.axvline(1, color="black", linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(rows)), [CASES[row["case"]] for row in rows])
    axes.set(xmargin=0.12, ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("time over plain torch's (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)


def draw_invariances(axes: Any, rows: Sequence[Row], names: Sequence[str]) -> None:
    shares = {row["contestant"]: row["different"] for row in rows}
    kinds = list(shares["torch"])
    for y, name in enumerate(names):
        for x, kind in enumerate(kinds):
            share = shares.get(name, {}).get(kind)
            text, colour = (
                ("-", _FAINT) if share is None else ("no", _NO) if share else ("yes", _YES)
            )
            weight = "bold" if share == 0 else "normal"
            axes.text(x, y, text, color=colour, weight=weight, ha="center", va="center_baseline")
    axes.set_xticks(range(len(kinds)), [kind.replace(" against ", " and\n") for kind in kinds])
    axes.set_yticks(range(len(names)), [_LABELS.get(name, name) for name in names])
    axes.set(xlim=(-0.5, len(kinds) - 0.5), ylim=(len(names) - 0.5, -0.5))
    axes.set_title("\nAre the bits the same?", size=9, weight="bold")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its ending chooses the format")
    arguments = parser.parse_args()
    report = json.loads(arguments.results.read_text())
    if not {"speed", "invariance"} <= report.keys():
        parser.error("the results need a timed case and the case `invariances`")
    dtypes = list(dict.fromkeys(row["dtype"] for row in report["speed"]))
    names = [name for name in COLOURS if name in report["speed"][0]["contestants"]]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "exact-ops", "font.size": 9})
    bars = len(report["speed"]) / len(dtypes) * (len(names) + 0.5)
    heights = _INCHES_A_BAR * bars, _INCHES_A_ROW * (len(names) + 1)
    figure, grid = plt.subplots(
        2,
        len(dtypes),
        figsize=(9.5, sum(heights) + 2.2),
        height_ratios=heights,
        layout="constrained",
        squeeze=False,
    )
    for dtype, (above, below) in zip(dtypes, grid.T):
        times, invariances = (
            [row for row in report[table] if row["dtype"] == dtype]
            for table in ("speed", "invariance")
        )
        above.sharex(grid[0, 0])
        draw_times(above, times, names)
        draw_invariances(below, invariances, ["torch", *names])
        above.set_title(dtype, weight="bold")
    for axes in grid[:, 1:].flat:
        axes.tick_params(labelleft=False)
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(
        handles[: len(names)],
        labels[: len(names)],
        loc="outside upper center",
        ncols=len(names),
        frameon=False,
    )
    figure.supxlabel(f"{report['title']}\nLlama of {report['model']}", size=8, color=_FAINT)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
