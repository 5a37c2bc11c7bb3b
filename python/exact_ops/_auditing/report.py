"""What an audit finds, as a table and as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Example:
    """One wrong result. Each value has enough digits to identify it in its dtype."""

    operands: tuple[str, ...]
    result: str
    exact: str

    def __str__(self) -> str:
        return f"({', '.join(self.operands)}) gave {self.result}, not {self.exact}"


@dataclass
class Site:
    """The calls of one op on one line, with results of one dtype on one device.

    `unchecked` of the `calls` could not be compared. The others gave `total` results, of which
    `wrong` are not exact. `example` is the worst, by `max_ulps` as exact_ops.testing counts them.
    """

    file: str
    line: int
    op: str
    dtype: str
    device: str
    calls: int = 0
    unchecked: int = 0
    total: int = 0
    wrong: int = 0
    max_ulps: float = 0
    example: Example | None = None

    @property
    def share(self) -> float:
        return self.wrong / self.total if self.total else 0.0


def printable(text: str) -> str:
    """Escapes what a terminal would act on, or could not encode."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def percent(share: float) -> str:
    return "0" if share == 0 else "<0.1%" if share < 0.001 else f"{share:.1%}"


_HEADINGS = ("site", "op", "dtype", "device", "calls", "wrong", "ulps", "example")
_ALIGNMENTS = "<<<<>>><"


def _cells(site: Site) -> tuple[str, ...]:
    notes = [str(site.example)] if site.example else []
    if site.unchecked:
        notes.append(f"{site.unchecked} unchecked")
    checked = site.unchecked < site.calls
    return (
        f"{printable(site.file)}:{site.line}",
        site.op,
        site.dtype,
        site.device,
        str(site.calls),
        percent(site.share) if checked else "-",
        str(site.max_ulps) if checked else "-",
        "; ".join(notes),
    )


@dataclass(frozen=True)
class Report:
    """The call sites, in order of first use, and what the audit did not judge.

    `unjudged` has the name and number of calls of each other op that may round. `compiled` has the
    lines that called compiled code.
    """

    sites: tuple[Site, ...]
    unjudged: tuple[tuple[str, int], ...] = ()
    compiled: tuple[str, ...] = ()

    @property
    def wrong(self) -> int:
        return sum(site.wrong for site in self.sites)

    def __str__(self) -> str:
        notes = []
        if self.unjudged:
            counts = ", ".join(f"{name} ({calls})" for name, calls in self.unjudged)
            notes.append(f"Not judged (calls): {counts}.")
        if self.compiled:
            notes.append(f"Not judged: the compiled code called at {', '.join(self.compiled)}.")
        if notes:
            notes = ["", *notes, "To find where two runs part, use exact_ops.record."]
        return "\n".join([self._table(), *map(printable, notes)])

    def _table(self) -> str:
        if not self.sites:
            which = "it judges" if self.unjudged or self.compiled else "exact-ops has"
            return f"The audit saw no call of an op that {which}."
        rows = [_HEADINGS, *map(_cells, self.sites)]
        layouts = [f"{a}{max(map(len, column))}" for a, column in zip(_ALIGNMENTS, zip(*rows))]
        return "\n".join("  ".join(map(format, row, layouts)).rstrip() for row in rows)

    def to_json(self) -> str:
        """`max_ulps` is null where it is infinite, which JSON cannot say."""
        sites = [
            {
                **asdict(site),
                "max_ulps": None if site.max_ulps == math.inf else site.max_ulps,
                "share": site.share,
            }
            for site in self.sites
        ]
        return json.dumps(
            {"sites": sites, "unjudged": dict(self.unjudged), "compiled": self.compiled}, indent=2
        )
