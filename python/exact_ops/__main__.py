"""python -m exact_ops"""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path

from . import _selfcheck, _verify
from ._audit import Auditor
from ._backends import backends
from ._script import run_script

_JSON_HELP = "print JSON in place of the table"


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    report = _selfcheck.run()
    print(json.dumps(report, indent=2) if options.json else _selfcheck.render(report))
    return 0 if report["ok"] else 1


def _audit(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    argv = options.script[1:] if options.script[0] == "--" else options.script
    with ExitStack() as files:
        try:
            source = Path(argv[0]).read_bytes()
            output = sys.stdout
            if options.output:
                output = files.enter_context(open(options.output, "w", encoding="utf-8"))
        except OSError as error:
            parser.error(f"audit: cannot open {error.filename!r}: {error.strerror}")
        auditor = Auditor()
        try:
            with auditor:
                return run_script(source, argv)
        finally:
            report = auditor.report()
            print(report.to_json() if options.json else report, file=output)


def _run_sweeps(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    if options.json:
        parser.error("verify: --json is for the self-check and the audit only")
    usable = list(backends())
    for device in options.device or ():
        if device.partition(":")[0] not in usable:
            parser.error(f"verify: no back end for {device!r}; there is {', '.join(usable)}")
    return _verify.main(options.device or usable, options.full)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m exact_ops",
        description="With no command, count the wrong results of torch and of exact-ops on each "
        "device. The exit status is 1 if exact-ops has any.",
    )
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)
    parser.set_defaults(run=_check)
    commands = parser.add_subparsers(title="commands")

    audit = commands.add_parser(
        "audit",
        help="find where a script's results are not exact",
        usage="python -m exact_ops audit [-h] [--json] [--output FILE] script.py [args ...]",
        description="Run a script unchanged, then report each line where torch divides or takes a "
        "root, and how far from exact. The exit status is the script's.",
    )
    audit.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=_JSON_HELP)
    audit.add_argument("--output", metavar="FILE", help="write the report here, not to stdout")
    # PARSER is one word and then all the rest untouched, where REMAINDER would drop a `--`.
    audit.add_argument(
        "script", nargs=argparse.PARSER, metavar="script.py", help="the script and its arguments"
    )
    audit.set_defaults(run=_audit)

    verify = commands.add_parser(
        "verify",
        help="run long sweeps against the referee",
        description="Judge exact-ops on exhaustive and structured operands, and print a digest of "
        "each op's results. The exit status is 1 if any is wrong.",
    )
    verify.add_argument(
        "--full", action="store_true", help="about a core-hour, in place of seconds"
    )
    verify.add_argument("--device", action="append", help="may be repeated; default: every device")
    verify.set_defaults(run=_run_sweeps)
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    return options.run(parser, options)


if __name__ == "__main__":
    sys.exit(main())
