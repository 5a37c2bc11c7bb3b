"""python -m exact_ops"""

from __future__ import annotations

import argparse
import json
import sys

from . import _selfcheck


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m exact_ops",
        description="Count the wrong results of torch and of exact-ops on each device. "
        "The exit status is 1 if exact-ops has any.",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    options = parser.parse_args(arguments)
    report = _selfcheck.run()
    print(json.dumps(report, indent=2) if options.json else _selfcheck.render(report))
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
