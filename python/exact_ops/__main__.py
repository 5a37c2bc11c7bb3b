"""python -m exact_ops"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn, TextIO

import torch

from . import __version__
from ._auditing.audit import Auditor
from ._auditing.diff import compare
from ._auditing.report import printable
from ._auditing.trace_file import TraceError, TraceReader
from ._core.backends import backends, libraries
from ._ops import ops
from ._oracle.checks import CHECKS, FAMILIES
from ._reproducible.settings import parse_trusted
from ._running.descendants import VARIABLE, Options, environment_for, take_over
from ._running.script import run_program
from .testing import _selfcheck, _verify

_JSON_HELP = "print JSON in place of the table"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Prints one line and exits with status 2, as status 1 means that a result is wrong."""
        self.exit(2, f"{self.prog}: error: {printable(message)}\n")


def _print_text(text: str, file: TextIO | None) -> None:
    """It may hold users' names. An error for one would give status 1, as for a difference."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def _check(parser: _Parser, options: argparse.Namespace) -> int:
    report = _selfcheck.run()
    print(json.dumps(report, indent=2) if options.json else _selfcheck.render(report))
    return 0 if report["ok"] else 1


def _script(parser: _Parser, command: str, argv: list[str]) -> bytes:
    try:
        return Path(argv[0]).read_bytes()
    except OSError as error:
        parser.error(f"{command}: cannot open {error.filename!r}: {error.strerror}")


def _arguments_of_program(options: argparse.Namespace) -> list[str]:
    return options.script[1:] if options.script[0] == "--" else options.script


def _run_options(parser: _Parser, options: argparse.Namespace, argv: list[str]) -> Options:
    if options.plain and (options.record is None or options.fast or options.warn or options.trust):
        parser.error(
            "run: --plain needs --record, and goes with none of --fast, --warn and --trust"
        )
    trusted = [
        parse_trusted(name) or parser.error(f"run: --trust takes library::op, not {name!r}")
        for name in options.trust or ()
    ]
    if options.record is not None:
        _refuse_to_overwrite(parser, "run: --record", options.record, argv)
    path = options.record and os.path.abspath(options.record)
    return Options(options.plain, not options.warn, options.fast, trusted, path)


def _run(parser: _Parser, options: argparse.Namespace) -> int:
    argv = _arguments_of_program(options)
    chosen, source = _run_options(parser, options, argv), None
    if options.m:
        if not (argv[0][:1].isidentifier() and find_spec(argv[0].partition(".")[0])):
            parser.error(f"run: -m finds no module {argv[0]!r}")
    elif not os.path.exists(argv[0]) and shutil.which(argv[0]):  # such as torchrun
        os.environ.pop(VARIABLE, None)
        os.execvpe(argv[0], argv, environment_for(chosen, os.environ))
    else:
        source = _script(parser, "run", argv)
    try:
        recording = take_over(chosen)
    except OSError as error:
        advice = ", with {rank} in --record" * isinstance(error, BlockingIOError)
        parser.error(f"run: cannot write {options.record!r}: {error.strerror}{advice}")
    return run_program(source, argv, recording)


def _diff(parser: _Parser, options: argparse.Namespace) -> int:
    if options.json:
        parser.error("diff: --json is for the self-check and the audit only")
    try:
        with open(options.A, "rb") as a, open(options.B, "rb") as b:
            comparison = compare(TraceReader(a, options.A), TraceReader(b, options.B), options.all)
    except OSError as error:
        parser.error(f"diff: cannot read {error.filename!r}: {error.strerror}")
    except TraceError as error:
        parser.error(f"diff: {error}")
    _print_text(comparison.text, sys.stdout)
    return 0 if comparison.is_equal else 1


def _audit(parser: _Parser, options: argparse.Namespace) -> int:
    argv = _arguments_of_program(options)
    source = _script(parser, "audit", argv)
    with ExitStack() as files:
        try:
            output = sys.stdout
            if options.output:
                _refuse_to_overwrite(parser, "audit: --output", options.output, argv)
                output = files.enter_context(open(options.output, "w", encoding="utf-8"))
        except OSError as error:
            parser.error(f"audit: cannot open {error.filename!r}: {error.strerror}")
        auditor = Auditor(judges_all=options.all)
        try:
            with auditor.watching():
                status = run_program(source, argv)
        except SystemExit as ending:
            if ending.code not in (None, 0) or not options.check:
                raise
            status = 0
        finally:
            report = auditor.report()
            _print_text(report.to_json() if options.json else str(report), output)
        return status or int(options.check and report.wrong > 0)


def _refuse_to_overwrite(parser: _Parser, option: str, path: str, argv: list[str]) -> None:
    for name in argv:
        if os.path.isfile(path) and os.path.isfile(name) and os.path.samefile(path, name):
            parser.error(f"{option} would overwrite {name!r}")


def _check_device(parser: _Parser, name: str) -> None:
    usable = backends()
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in usable:
        parser.error(f"verify: no back end for {name!r}; there is {', '.join(usable)}")
    count = torch.get_device_module(device).device_count()
    # torch.device wraps an index past 127.
    if device.type != "cpu" and int(name.partition(":")[2] or 0) >= count:
        parser.error(f"verify: no device {name!r}; there are {count} of its type")


def _run_sweeps(parser: _Parser, options: argparse.Namespace) -> int:
    if options.json:
        parser.error("verify: --json is for the self-check and the audit only")
    for device in options.device or ():
        _check_device(parser, device)
    groups = [*(options.family or ()), *(options.op or ())] or _verify.groups()
    return _verify.main(options.device or list(backends()), groups, options.full)


def _print_libraries(parser: _Parser, options: argparse.Namespace) -> int:
    print(json.dumps(libraries()) if options.json else "\n".join(libraries()))
    return 0


def _parser() -> _Parser:
    parser = _Parser(
        prog="python -m exact_ops",
        description="With no command, count the wrong results of torch and of exact-ops on each "
        "device. The exit status is 1 if exact-ops has any, and 2 if the command cannot run.",
    )
    parser.add_argument("--json", action="store_true", help=_JSON_HELP)
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(run=_check)
    commands = parser.add_subparsers(title="commands")

    run = commands.add_parser(
        "run",
        help="run a script so that it gives the same bits everywhere",
        usage="python -m exact_ops run [-h] [--record FILE] [--plain] [--fast] [--warn] "
        "[--trust OP] (script.py | -m module | command) [args ...]",
        description="Run a program unchanged in exact_ops.reproducible(), with each Python process "
        "that it starts. The exit status is the program's.",
    )
    run.add_argument("-m", action="store_true", help="run a module, as python -m does")
    run.add_argument(
        "--record",
        metavar="FILE",
        help="write a trace of each op here, for diff; {rank} in the name gives each rank its own",
    )
    run.add_argument("--plain", action="store_true", help="only record, and run torch's own ops")
    run.add_argument("--fast", action="store_true", help="take the fast products for bfloat16")
    run.add_argument("--warn", action="store_true", help="run an op that is not covered, and warn")
    run.add_argument(
        "--trust",
        action="append",
        metavar="OP",
        help="run this library::op or triton::kernel as it is; may be repeated",
    )
    run.set_defaults(run=_run)

    diff = commands.add_parser(
        "diff",
        help="find where two recorded runs part",
        description="Compare two traces, and show the first op at which they differ. The exit "
        "status is 0 if they are equal, 1 if they part, and 2 if one cannot be read up to there.",
    )
    for name in "AB":
        diff.add_argument(name, help="a trace from run --record or exact_ops.record")
    diff.add_argument("--all", action="store_true", help="go on, and list the later differences")
    diff.set_defaults(run=_diff)

    audit = commands.add_parser(
        "audit",
        help="find where a script's results are not exact",
        usage="python -m exact_ops audit [-h] [--all] [--check] [--json] [--output FILE] "
        "script.py [args ...]",
        description="Run a script unchanged, then report each line where torch divides or takes a "
        "root, and how far from exact. The exit status is the script's.",
    )
    audit.add_argument("--all", action="store_true", help="judge functions, sums and products too")
    audit.add_argument(
        "--check", action="store_true", help="exit with status 1 if any result is wrong"
    )
    audit.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=_JSON_HELP)
    audit.add_argument("--output", metavar="FILE", help="write the report here, not to stdout")
    audit.set_defaults(run=_audit)

    # PARSER takes one word and passes the rest on untouched. REMAINDER would drop a `--`.
    for command in (run, audit):
        command.add_argument(
            "script",
            nargs=argparse.PARSER,
            metavar="script.py",
            help="the script and its arguments",
        )

    verify = commands.add_parser(
        "verify",
        help="run long sweeps against the referee",
        description="Judge exact-ops on exhaustive and structured operands, and print a digest of "
        "each op's results. The exit status is 1 if any is wrong.",
    )
    verify.add_argument(
        "--full", action="store_true", help="about two core-hours, in place of seconds"
    )
    verify.add_argument("--device", action="append", help="may be repeated; default: every device")
    verify.add_argument(
        "--op", action="append", choices=CHECKS, metavar="OP", help="may be repeated; default: all"
    )
    verify.add_argument("--family", action="append", choices=FAMILIES, help="several ops at once")
    verify.set_defaults(run=_run_sweeps)

    commands.add_parser(
        "libraries",
        help="print the paths of the native libraries",
        description="Print the libraries that a C++ program needs to run an AOTInductor package, "
        "one on each line, in the order to load them.",
    ).set_defaults(run=_print_libraries)
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    stdout = sys.stdout  # an audited script may replace it
    try:
        try:
            options = parser.parse_args(arguments)
            try:
                ops._cpu_isa(None)
            except RuntimeError as error:  # a bad EXACT_OPS_CPU_ISA
                parser.error(str(error))
            return options.run(parser, options)
        finally:
            if stdout is not None and not stdout.closed:
                stdout.flush()
    except OSError as error:
        # Closing it keeps Python from failing on the same bytes again at exit.
        with suppress(OSError):
            stdout.close()
        parser.error(f"cannot write the output: {error.strerror or error}")


if __name__ == "__main__":
    sys.exit(main())
